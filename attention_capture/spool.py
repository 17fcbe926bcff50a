"""Arrays parked in a temporary file, so that a long recording does not fill memory."""

import os
import tempfile
import weakref
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from attngraph_store.support.errors import AttngraphError


class Spool:
    """The file. Only one of its arrays is mapped at a time, since mapped pages count as memory in use."""

    def __init__(self, folder: Path | None = None) -> None:
        self._remedy = f"free some space in {folder}" if folder else "set TMPDIR to a larger disk"
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._mapped: tuple[int, np.ndarray] = -1, np.empty(0)

    def put(self, array: np.ndarray) -> "Spooled":
        try:  # not through a map, where a full disk would kill the process
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(np.ascontiguousarray(array).data)
            self._file.flush()
        except OSError as error:
            message = f"cannot write a temporary file ({error.strerror}): {self._remedy}"
            raise AttngraphError(message) from error
        return Spooled(self, offset, array.shape, array.dtype)

    def mapped(self, array: "Spooled") -> np.ndarray:
        if 0 in array.shape:
            return np.empty(array.shape, array.dtype)
        if self._mapped[0] != array.offset:
            self._mapped = array.offset, np.memmap(self._file, array.dtype, "r", array.offset, array.shape)
        return self._mapped[1]


@dataclass(frozen=True)
class Spooled:
    """One array in a spool."""

    spool: Spool
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def read(self, *leading: int) -> np.ndarray:
        """A copy of `array[leading]`, where an axis of length 1 broadcasts."""
        index = tuple(min(place, length - 1) for place, length in zip(leading, self.shape, strict=False))
        return np.array(self.spool.mapped(self)[index])
