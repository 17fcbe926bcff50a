"""Write arrays into HDF5 in chunks, noting a checksum of each for the manifest."""

import json
import math
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import IO, Any

import h5py
import numpy as np

from ..support.errors import UsageError

CHUNK_BYTES = 2**19


@dataclass(frozen=True)
class InPieces:
    """An array of numbers that is too large for memory. `pieces()` gives its rows, some at a time."""

    shape: tuple[int, ...]
    dtype: np.dtype
    pieces: Callable[[], Iterable[np.ndarray]]


class FirstErrorFile:
    """A file that keeps its first error to itself, since HDF5 crashes when a write fails under it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._error: BaseException | None = None

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._file, name)

        def guarded(*arguments: Any) -> Any:
            if self._error is None:
                try:
                    return method(*arguments)
                except (OSError, KeyboardInterrupt) as error:
                    self._error = error
            return 0

        return guarded

    def raise_held_error(self) -> None:
        if self._error is not None:
            raise self._error


class ArrayWriter:
    def __init__(self, hdf5: h5py.File, file: FirstErrorFile) -> None:
        self.entries: dict[str, dict[str, Any]] = {}
        self._hdf5, self._file = hdf5, file

    def write(self, path: str, array: np.ndarray | InPieces) -> None:
        """Store a whole array. Text goes in as the bytes of a JSON list."""
        if isinstance(array, InPieces):
            self.stream(path, array.shape, array.dtype, [array.pieces()], axis=0)
        elif array.dtype.kind in "UOT":
            self.write(path, encode_json([str(item) for item in array]))
            self.entries[path]["text"] = True
        elif array.dtype.kind in "biuf":
            array = np.atleast_1d(array)
            self.stream(path, array.shape, array.dtype, [[array]], axis=0)
        else:
            raise UsageError(f"{path} holds {array.dtype}: only numbers, true/false and text can be saved")

    def stream(
        self, path: str, shape: tuple[int, ...], dtype: Any, heads: Iterable[Iterable[np.ndarray]], axis: int
    ) -> None:
        """Store an array that arrives in pieces along `axis`: 0, or 1 where the first axis is the head."""
        dtype = np.dtype(dtype).newbyteorder("<")
        row_shape = tuple(max(1, length) for length in shape[axis + 1 :])
        step = max(1, min(shape[axis], CHUNK_BYTES // (math.prod(row_shape) * dtype.itemsize)))
        step = -(-shape[axis] // -(-shape[axis] // step)) if shape[axis] else 1  # a last chunk is padded
        dataset = self._hdf5.create_dataset(
            path,
            shape,
            dtype,
            chunks=(1, step, *row_shape) if axis else (step, *row_shape),
            maxshape=tuple(length or None for length in shape),
            fletcher32=True,
            track_times=False,
        )
        checksums = []
        for head, pieces in enumerate(heads if math.prod(shape) else ()):
            for number, piece in enumerate(_regroup(pieces, step)):
                chunk = np.ascontiguousarray(piece, dtype)
                rows = slice(number * step, number * step + len(chunk))
                dataset[(head, rows) if axis else rows] = chunk
                self._file.raise_held_error()
                checksums.append(zlib.crc32(chunk.data))
        self.entries[path] = {
            "shape": shape,
            "dtype": dtype.str,
            "axis": axis,
            "step": step,
            "crc32": checksums,
        }


def encode_json(value: Any) -> np.ndarray:
    return np.frombuffer(json.dumps(value, allow_nan=False).encode(), np.uint8)


def _regroup(pieces: Iterable[np.ndarray], step: int) -> Iterable[np.ndarray]:
    rest = None
    for piece in pieces:
        joined = piece if rest is None or not len(rest) else np.concatenate([rest, piece])
        whole = len(joined) - len(joined) % step
        yield from (joined[start : start + step] for start in range(0, whole, step))
        rest = joined[whole:]
    if rest is not None and len(rest):
        yield rest
