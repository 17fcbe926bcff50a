"""Arrays parked in a temporary file, so that a long recording does not fill memory."""

import math
import os
import tempfile
import weakref
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from attngraph_store.support.errors import AttngraphError


class Spool:
    def __init__(self, folder: Path | None = None) -> None:
        self._remedy = f"free some space in {folder}" if folder else "set TMPDIR to a larger disk"
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._last_read: tuple[int, np.ndarray] = -1, np.empty(0)

    def put(self, array: np.ndarray) -> "Spooled":
        try:
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(np.ascontiguousarray(array).data)
            self._file.flush()
        except OSError as error:
            raise AttngraphError(
                f"cannot write a temporary file ({error.strerror}): {self._remedy}"
            ) from error
        return Spooled(self, offset, array.shape, array.dtype)

    def read(self, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        if self._last_read[0] != offset or self._last_read[1].shape != shape:
            self._file.seek(offset)
            self._last_read = offset, np.empty(shape, dtype)
            self._file.readinto(self._last_read[1].reshape(-1).data)
        return self._last_read[1]


@dataclass(frozen=True)
class Spooled:
    spool: Spool
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def read(self, *leading: int) -> np.ndarray:
        """`array[leading]`, where an axis of length 1 broadcasts."""
        position, inner = 0, self.shape[len(leading) :]
        for index, length in zip(leading, self.shape, strict=False):
            position = position * length + min(index, length - 1)
        start = self.offset + position * math.prod(inner) * self.dtype.itemsize
        return self.spool.read(start, inner, self.dtype)
