"""Failures that the user can act on. The command line prints each as one line."""

from collections.abc import Collection


class AttngraphError(Exception):
    """The base of every error that attngraph raises on purpose."""


class UsageError(AttngraphError, ValueError):
    """An argument that cannot be right, such as a layer out of range."""


class RunFileError(AttngraphError):
    """A run file that is missing, foreign, damaged or too new."""


class TooLargeError(AttngraphError):
    """Work that would not fit in memory or on disk, refused before it starts."""


class UndefinedError(AttngraphError):
    """A measure that has no value on this graph. Tables show it as null, with this message as the reason."""


def require_choice(what: str, value: str, choices: Collection[str]) -> None:
    if not isinstance(value, str):
        raise UsageError(f"the {what} must be one of {', '.join(choices)}, not a {type(value).__name__}")
    if value not in choices:
        raise UsageError(f"unknown {what} {value!r}: choose from {', '.join(choices)}")


def require_index(what: str, index: int, count: int) -> None:
    if not 0 <= index < count:
        valid = f"the only {what} is 0" if count == 1 else f"{what}s are 0 to {count - 1}"
        raise UsageError(f"{what} {index} is out of range: {valid}")


def one_line(error: BaseException) -> str:
    """The message of one of our errors; for any other, its kind as well."""
    message = " ".join(str(error).splitlines())
    return message if isinstance(error, AttngraphError) else f"{type(error).__name__}: {message}"
