"""Attention over many samples, each of which keeps the form that suits it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from .halves import FLOAT32, stored_type
from .matrix import DenseMatrix, Matrix, Rows, Sliceable

_READ_WHOLE = 2**20  # entries; a sample of up to this many is read once for all its heads


@dataclass(eq=False)
class BySample(Matrix):
    """One head over many samples, as a block-diagonal matrix. `by_sample` makes those of a layer.

    Sample s has the nodes from `bounds[s]` up to `bounds[s + 1]`, and `encodings[s]` names its form as
    the file format does. The sparse samples lie together in `rest`, whose other rows are empty. `read(s)`
    gives any other sample, with its nodes numbered from 0. Where a layer's dense samples are `packed`, this
    is their head number `head`.
    """

    bounds: np.ndarray
    encodings: Sequence[str]
    read: Callable[[int], Matrix]
    rest: Matrix | None
    packed: "Packed | None"
    head: int
    weight_type: np.dtype = FLOAT32
    is_sparse = True

    def __post_init__(self) -> None:
        self.size = int(self.bounds[-1])

    def row_counts(self) -> np.ndarray:
        sizes = np.diff(self.bounds)
        if self.rest is None:
            return np.repeat(sizes, sizes)
        return np.repeat(sizes * (np.array(self.encodings) != "sparse"), sizes) + self.rest.row_counts()

    def block(self, rows: Rows) -> sparse.csr_array:
        if not isinstance(rows, slice):
            return sparse.vstack([self.block(slice(row, row + 1)) for row in rows], format="csr")
        start, stop, _ = rows.indices(self.size)
        counts, first_columns = np.zeros((2, stop - start), int)
        values = [np.empty(0, np.float32)]
        for sample in range(self.bounds.searchsorted(start, "right") - 1, self.bounds.searchsorted(stop)):
            if self.encodings[sample] != "sparse":
                first, end = self.bounds[sample : sample + 2].tolist()
                low, high = max(start, first), min(stop, end)
                values.append(self.read(sample).rows(slice(low - first, high - first)).ravel())
                counts[low - start : high - start] = end - first
                first_columns[low - start : high - start] = first
        indptr = np.append(0, counts.cumsum())
        columns = np.arange(indptr[-1]) + np.repeat(first_columns - indptr[:-1], counts)
        block = sparse.csr_array((np.concatenate(values), columns, indptr), (stop - start, self.size))
        return block if self.rest is None else block + self.rest.block(rows)


def by_sample(
    bounds: np.ndarray,
    heads: int,
    read: Callable[[int, int], Matrix],
    encodings: Sequence[str] | None = None,
    rest: Sequence[Matrix] = (),
    packed: "Packed | None" = None,
    weight_type: np.dtype = FLOAT32,
) -> list[Matrix]:
    """The heads of a layer, from `read(head, sample)`. By default every sample is dense."""
    encodings = encodings or ["dense"] * (len(bounds) - 1)
    return [
        BySample(bounds, encodings, partial(read, h), rest[h] if rest else None, packed, h, weight_type)
        for h in range(heads)
    ]


def alone(head: Matrix, sample: int) -> Matrix | None:
    """One sample's own matrix, or None if the sample is in the head's `sparse_part`."""
    if isinstance(head, BySample):
        return None if head.encodings[sample] == "sparse" else head.read(sample)
    return None if head.is_sparse else head


def sparse_part(heads: Sequence[Matrix]) -> list[Matrix]:
    """Each head's matrix of the sparse samples, over all nodes. The list is empty if there are none."""
    parts = (head.rest if isinstance(head, BySample) else head for head in heads)
    return [part for part in parts if part is not None and part.is_sparse]


class Packed:
    """An array of (heads, rows, columns) for each sample, all flattened and laid end to end in `values`.

    They come in the type in which they are stored.
    """

    def __init__(self, values: Sliceable, heads: int, rows: np.ndarray, columns: np.ndarray) -> None:
        self._values, self.heads, self._rows, self._columns = values, heads, rows, columns
        self._starts = heads * np.append(0, np.cumsum(rows * columns))
        self._last_read: tuple[int, Sliceable] = -1, np.empty(0)
        self.dtype = stored_type(values)

    def __getitem__(self, sample: int) -> Sliceable:
        number, array = self._last_read
        if number == sample:
            return array
        start, stop = self._starts[sample : sample + 2].tolist()
        shape = self.heads, int(self._rows[sample]), int(self._columns[sample])
        if stop - start > _READ_WHOLE:
            array = _Unflattened(self._values, start, shape)
        else:
            array = self._values[start:stop].reshape(shape)
        self._last_read = sample, array
        return array


def packed_squares(values: Sliceable, bounds: np.ndarray, heads: int) -> list[Matrix]:
    """The heads of a layer of dense samples, whose weights are laid out as in `Packed`."""
    packed = Packed(values, heads, np.diff(bounds), np.diff(bounds))
    return by_sample(bounds, heads, lambda head, sample: DenseMatrix(packed[sample], head), packed=packed)


class _Unflattened:
    """A stretch of a flat array as (heads, rows, columns). It is read when sliced as `[head, rows]`."""

    def __init__(self, values: Sliceable, start: int, shape: tuple[int, int, int]) -> None:
        self._values, self._start, self.shape = values, start, shape
        self.dtype = stored_type(values)

    def __getitem__(self, key: tuple[int, slice]) -> np.ndarray:
        (head, rows), (_, count, width) = key, self.shape
        start, stop = (self._start + (head * count + row) * width for row in rows.indices(count)[:2])
        return self._values[start:stop].reshape(-1, width)
