"""Open an HDF5 file to read it, and tell the system's failures from the file's."""

import os
import re
from pathlib import Path

import h5py


def open_to_read(path: Path, **options: int) -> h5py.File:
    """Locking stays at its default, or the user could not open the file with h5py meanwhile."""
    try:
        return h5py.File(path, "r", **options)
    except OSError as error:
        if not re.search("flag.* (don't match|not the same)", str(error)):
            raise
    # This process has it open with other settings. HDF5 shares an open file only within one driver.
    return h5py.File(path, "r", driver="stdio", locking=False, **options)


def system_failure(error: BaseException) -> str | None:
    """Such as too many open files, which says nothing of the file. HDF5 may only quote the number."""
    in_text = re.search(r"errno = ([1-9]\d*)", str(error))
    number = getattr(error, "errno", None) or (in_text and int(in_text[1]))
    return os.strerror(number) if number else None
