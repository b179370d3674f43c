"""How a job's image is made."""

from typing import Annotated

from pydantic import Field

from gateway.spec.fields import Line, Model, Text, VariableName, one_or_many

Lines = Annotated[list[Line], one_or_many(Line)]
ADDITIONS = ("apt", "conda", "requirements", "pip", "run")
WHOLE_RECIPES = ("dockerfile", "definition")


class Build(Model):
    """What to add to `image`, or a file that describes the whole image. Paths start at the base folder."""

    apt: Lines = Field(default=[], description="Debian packages.")
    conda: Line | None = Field(None, description="An `environment.yml`. Its environment comes first on `PATH`.")
    requirements: Line | None = Field(None, description="A `requirements.txt`.")
    pip: Lines = Field(default=[], description="Python packages, as pip names them.")
    run: Annotated[list[Text], one_or_many(Text)] = Field(default=[], description="Shell commands, run last, as root.")
    dockerfile: Line | None = Field(None, description="A Dockerfile, in place of `image`.")
    definition: Line | None = Field(None, description="An Apptainer definition file, in place of `image`.")
    args: dict[VariableName, Text] = Field(default={}, description="Build arguments for either file.")
    context: Line | None = Field(None, description="The folder that either file copies from. Default: the base folder.")

    @property
    def file(self) -> str | None:
        """The one that describes the whole image."""
        return self.dockerfile or self.definition
