"""Write a file so that it appears whole or not at all."""

import glob
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from .errors import AttngraphError


def refuse_existing(path: Path) -> None:
    if path.exists():
        raise AttngraphError(
            f"{path} exists already: choose another name, or pass --overwrite (in Python, overwrite=True)"
        )


@contextmanager
def atomic_file(path: Path, *, overwrite: bool) -> Iterator[IO[bytes]]:
    """Yield a hidden file beside `path`, which takes that name once the block ends without error."""
    if not overwrite:
        refuse_existing(path)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        clear_leftovers(path)
        with partial.open("x+b") as file:
            with suppress(OSError):  # some network file systems have no locks
                _lock(file)
            yield file
            file.flush()
            os.fsync(file.fileno())
        _publish(partial, path, overwrite)
    except OSError as error:
        raise AttngraphError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str, *, overwrite: bool) -> None:
    with atomic_file(path, overwrite=overwrite) as file:
        file.write(text.encode())


def clear_leftovers(path: Path) -> None:
    """Remove what killed writers of `path` left behind. A live writer holds a lock, so its file stays."""
    for leftover in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        with suppress(OSError):
            with leftover.open("r+b") as file:
                _lock(file)
            leftover.unlink()


def _lock(file: IO[bytes]) -> None:
    if sys.platform != "win32":  # Windows itself refuses to delete an open file
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _publish(partial: Path, path: Path, overwrite: bool) -> None:
    if not overwrite:
        # Unlike a rename, a link fails if another writer took the name meanwhile.
        with suppress(OSError):
            os.link(partial, path)
            return
        refuse_existing(path)
    partial.replace(path)
