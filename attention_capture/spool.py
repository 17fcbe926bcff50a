"""Arrays parked in a temporary file, so that a long recording does not fill memory."""

import math
import tempfile
import threading
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from attngraph_store.support.errors import AttngraphError

_LARGEST_SMALL = 2**18  # entries
_MOST_IN_MEMORY = 2**24  # bytes


class Spool:
    """The file, of `size` bytes. At most one array is mapped, as mapped pages count as memory in use."""

    def __init__(self, folder: Path | None = None) -> None:
        self._remedy = f"free some space in {folder}" if folder else "set TMPDIR to a larger disk"
        place = str(folder) if folder else None
        self._file = tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY, dir=place)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.size, self._lock = 0, threading.Lock()
        self._mapped: tuple[int, np.ndarray] = -1, np.empty(0)
        self._last_small: tuple[object, np.ndarray] = None, np.empty(0)

    def put(self, array: np.ndarray) -> "Spooled":
        spooled = self._reserve(array.shape, array.dtype)
        self._write(spooled.offset, array)
        return spooled

    def put_rows(self, rows: int, blocks: Iterable[np.ndarray]) -> "Spooled":
        """An array of (..., rows, columns), which comes some rows at a time."""
        spooled, start = None, 0
        for block in blocks:
            spooled = spooled or self._reserve((*block.shape[:-2], rows, block.shape[-1]), block.dtype)
            for number, matrix in enumerate(block.reshape(-1, *block.shape[-2:])):
                self._write(spooled.offset + (number * rows + start) * matrix[0].nbytes, matrix)
            start += block.shape[-2]
        assert spooled is not None
        return spooled

    def _reserve(self, shape: tuple[int, ...], dtype: np.dtype) -> "Spooled":
        with self._lock:
            offset, self.size = self.size, self.size + math.prod(shape) * dtype.itemsize
        return Spooled(self, offset, shape, dtype)

    def _write(self, offset: int, array: np.ndarray) -> None:
        try:
            with self._lock:
                self._file.seek(offset)
                self._file.write(np.ascontiguousarray(array).data)
                self._file.flush()
        except OSError as error:
            message = f"cannot write a temporary file ({error.strerror}): {self._remedy}"
            raise AttngraphError(message) from error

    def mapped(self, array: "Spooled") -> np.ndarray:
        """For an array that is read again and again."""
        if 0 in array.shape:
            return np.empty(array.shape, array.dtype)
        if self._mapped[0] != array.offset:
            with self._lock:
                self._mapped = (
                    array.offset,
                    np.memmap(self._file, array.dtype, "r", array.offset, array.shape),
                )
        return self._mapped[1]

    def small(self, spooled: "Spooled") -> np.ndarray | None:
        """All of a small array, which is then read once for all its heads."""
        last, whole = self._last_small
        if last != (spooled.offset, spooled.shape):
            if not 0 < math.prod(spooled.shape) <= _LARGEST_SMALL:
                return None
            self._last_small = (spooled.offset, spooled.shape), (whole := spooled.read())
        return whole

    def read_into(self, array: np.ndarray, offset: int) -> None:
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(array.reshape(-1).view(np.uint8).data)


@dataclass(frozen=True)
class Spooled:
    """One array in a spool."""

    spool: Spool
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def read(self, *leading: int, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        """`array[*leading, rows]`, where a leading axis of length 1 broadcasts. Do not write into it."""
        place = 0
        for index, length in zip(leading, self.shape, strict=False):
            place = place * length + min(index, length - 1)
        if leading and (whole := self.spool.small(self)) is not None:
            return whole.reshape(-1, *self.shape[len(leading) :])[place][rows]
        count, *row_shape = self.shape[len(leading) :]
        if not isinstance(rows, slice):
            first = int(rows.min(initial=count))
            return self.read(*leading, rows=slice(first, int(rows.max(initial=0)) + 1))[rows - first]
        start, stop, _ = rows.indices(count)
        array = np.empty((max(0, stop - start), *row_shape), self.dtype)
        self.spool.read_into(
            array, self.offset + (place * count + start) * math.prod(row_shape) * array.itemsize
        )
        return array
