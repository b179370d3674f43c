"""What an executor raises. Each is a `GatewayError`, and also what `concurrent.futures` would raise in its place."""

from concurrent.futures import CancelledError
from concurrent.futures.process import BrokenProcessPool

from gateway.errors import GatewayError, InputError, JobError


class BadValueError(InputError, ValueError):
    """An argument is out of range."""


class BadTypeError(InputError, TypeError):
    """An argument is of the wrong kind."""


class ShutDownError(GatewayError, RuntimeError):
    """The executor takes no more calls."""


class InitializerError(JobError, BrokenProcessPool):
    """An initializer has failed, which breaks its executor."""


class JobCancelledError(JobError, CancelledError):
    """The call's job was cancelled, through its future or from outside."""


class RemoteTracebackError(Exception):
    """The cause of an exception that was raised in a job."""
