"""The data that a job reads and keeps."""

from typing import Literal

from pydantic import Field

from gateway.spec.fields import Line, Model, Word


class Dataset(Model):
    """A dataset of the site's catalogue, or of your own."""

    shorthand = "name"

    name: Word = Field(description="Its name in the catalogue.")
    mount: Line | None = Field(None, description="Path in the container. Default: `/datasets/NAME`.")
    mode: Literal["ro", "rw"] = Field("ro", description="`rw` makes it writable, if the catalogue allows that.")


class DeclaredOutput(Model):
    """A file or folder to keep."""

    name: Word = Field(description="What `gateway outputs` and other jobs' `inputs` call it.")
    path: Line = Field(description="Path in the container. A relative one starts at the base folder.")
    optional: bool = Field(False, description="Whether the job may succeed without it.")
