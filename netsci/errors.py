"""The errors that users can meet. Each is an `AttngraphError`."""

from attngraph_store.support.errors import (
    AttngraphError,
    RunFileError,
    TooLargeError,
    UndefinedError,
    UsageError,
)

__all__ = ["AttngraphError", "MeasureError", "RunFileError", "TooLargeError", "UndefinedError", "UsageError"]


class MeasureError(AttngraphError):
    """A measure of your own raised an error, which is this one's cause, or gave what a table cannot hold."""
