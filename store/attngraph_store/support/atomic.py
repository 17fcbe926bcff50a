"""Write a file so that it appears whole or not at all."""

import glob
import os
import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from .errors import AttngraphError


def refuse_existing(path: Path) -> None:
    if path.exists():
        clear_leftovers(path)  # a writer may have been killed just after it gave the file its name
        raise AttngraphError(f"{path} exists already: choose another name, or pass `overwrite=True`")


def require_writable(path: Path) -> None:
    """Refuse before the work what `atomic_file` would refuse after it. Nothing is left behind."""
    try:
        if path.is_dir():
            raise AttngraphError(f"cannot write {path}: it is a folder")
        nearest = next(folder for folder in path.absolute().parents if os.path.lexists(folder))
        if not nearest.is_dir():
            raise AttngraphError(f"cannot write {path}: {nearest} is not a folder")
        with suppress(FileNotFoundError):  # raises if the hidden name would be too long
            (nearest / f".{path.name}.12345678.partial").stat()
        with tempfile.TemporaryFile(dir=nearest) as trial:  # permissions say nothing of quotas and full disks
            os.write(trial.fileno(), b"\0")
    except OSError as error:
        raise _cannot_write(path, error) from error


def require_place(path: Path, *, overwrite: bool) -> None:
    """Refuse before the work, if `path` cannot be written or must not be replaced."""
    require_writable(path)
    if not overwrite:
        refuse_existing(path)


def _cannot_write(path: Path, error: OSError) -> AttngraphError:
    return AttngraphError(f"cannot write {path}: {error.strerror or error}")


@contextmanager
def atomic_file(path: Path, *, overwrite: bool) -> Iterator[IO[bytes]]:
    """Yield a hidden file beside `path`, which takes that name once the block ends without error."""
    if not overwrite:
        refuse_existing(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        clear_leftovers(path)
        with _partial_of(path) as partial:
            with partial.open("x+b") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            _publish(partial, path, overwrite)
    except OSError as error:
        raise _cannot_write(path, error) from error


def write_text(path: Path, text: str, *, overwrite: bool) -> None:
    with atomic_file(path, overwrite=overwrite) as file:
        file.write(text.encode())


def clear_leftovers(path: Path) -> None:
    """Remove what killed writers of `path` left behind. A live writer holds a lock, so its file stays."""
    for lock in path.parent.glob(f".{glob.escape(path.name)}.*.lock"):
        with suppress(OSError), _locked(lock, wait=False):
            lock.with_suffix(".partial").unlink(missing_ok=True)
            lock.unlink()


@contextmanager
def _partial_of(path: Path) -> Iterator[Path]:
    """The lock is a file of its own, as HDF5 locks a run to read it, perhaps the moment that it appears."""
    while True:
        lock = path.with_name(f".{path.name}.{secrets.token_hex(4)}.lock")
        with ExitStack() as held:
            lock.touch(exist_ok=False)
            held.callback(lock.unlink, missing_ok=True)
            with suppress(OSError):  # some network file systems have no locks
                held.enter_context(_locked(lock, wait=True))
            if lock.exists():  # else a rival took it for a leftover before it was locked
                held.callback(lock.with_suffix(".partial").unlink, missing_ok=True)
                yield lock.with_suffix(".partial")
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
