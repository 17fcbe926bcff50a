"""Write a file so that it appears whole or not at all."""

import glob
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from .errors import AttngraphError


def refuse_existing(path: Path) -> None:
    if path.exists():
        clear_leftovers(path)  # a writer may have been killed just after it gave the file its name
        raise AttngraphError(
            f"{path} exists already: choose another name, or pass --overwrite (in Python, overwrite=True)"
        )


@contextmanager
def atomic_file(path: Path, *, overwrite: bool) -> Iterator[IO[bytes]]:
    """Yield a hidden file beside `path`, which takes that name once the block ends without error."""
    if not overwrite:
        refuse_existing(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        clear_leftovers(path)
        with _partial_of(path) as partial:
            with partial.open("r+b") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            _publish(partial, path, overwrite)
    except OSError as error:
        raise AttngraphError(f"cannot write {path}: {error.strerror or error}") from error


def write_text(path: Path, text: str, *, overwrite: bool) -> None:
    with atomic_file(path, overwrite=overwrite) as file:
        file.write(text.encode())


def clear_leftovers(path: Path) -> None:
    """Remove what killed writers of `path` left behind. A live writer holds a lock, so its file stays."""
    for leftover in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        with suppress(OSError), _locked(leftover, wait=False):
            leftover.unlink()


@contextmanager
def _partial_of(path: Path) -> Iterator[Path]:
    while True:
        partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
        with ExitStack() as held:
            partial.touch(exist_ok=False)
            held.callback(partial.unlink, missing_ok=True)
            with suppress(OSError):  # some network file systems have no locks
                held.enter_context(_locked(partial, wait=True))
            if partial.exists():  # else a rival took it for a leftover before it was locked
                yield partial
                return


@contextmanager
def _locked(path: Path, *, wait: bool) -> Iterator[None]:
    if sys.platform == "win32":  # Windows itself refuses to delete a file that is being written
        yield
        return
    import fcntl

    with path.open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield


def _publish(partial: Path, path: Path, overwrite: bool) -> None:
    if not overwrite:
        # Unlike a rename, a link fails if another writer took the name meanwhile.
        with suppress(OSError):
            os.link(partial, path)
            return
        refuse_existing(path)
    partial.replace(path)
