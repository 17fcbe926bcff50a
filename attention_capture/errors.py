"""The errors that users can meet. Each is an `AttngraphError`."""

from importlib.util import find_spec

from attngraph_store.support.errors import AttngraphError, RunFileError, TooLargeError, UsageError

__all__ = ["AttngraphError", "RunFileError", "TooLargeError", "UsageError"]


def require_installed(module: str) -> None:
    if find_spec(module) is None:
        raise ModuleNotFoundError(
            f"this needs {module}, which attngraph's 'capture' extra installs: pip install '.[capture]'",
            name=module,
        )
