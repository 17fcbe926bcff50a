"""Arrays of any layout as layers of (samples, heads, n, n), read a block of rows at a time."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from attngraph_store.matrices.matrix import Matrix, Rows, SparseMatrix
from attngraph_store.support.errors import AttngraphError, UsageError, require_choice
from attngraph_store.support.progress import log

from .checks import require_within_limits
from .sources import Array

AXES = ("layer", "batch", "head")

# By the number of axes before the last two.
_OF_ONE_ARRAY = {0: (), 1: ("head",), 2: ("layer", "head")}
_OF_ONE_ARRAY_A_LAYER = {0: (), 1: ("head",), 2: ("batch", "head")}


@dataclass(frozen=True)
class Mending:
    """What to do to imported values before they are taken as attention.

    `transpose` is None where the user has not said.
    """

    transpose: bool | None = None
    softmax: bool = False
    nan_as_zero: bool = False


@dataclass(frozen=True)
class SquareLayer:
    name: str
    array: Array
    axes: Sequence[str]
    layer: int

    @property
    def size(self) -> int:
        return self.array.shape[-1]

    def count(self, axis: str) -> int:
        return self.array.shape[self.axes.index(axis)] if axis in self.axes else 1

    def head(self, sample: int, head: int, real: np.ndarray, mending: Mending) -> Matrix:
        """`real` lists the positions that are not padding."""
        places = {"layer": self.layer, "batch": sample, "head": head}
        leading = tuple(places[axis] for axis in self.axes)
        if self.array.read_sparse is None or mending.softmax:  # after a softmax, no weight is 0
            return _Head(self.array, leading, real, mending)
        weights = self.array.read_sparse(leading)
        if len(real) < self.size:
            weights = weights[real][:, real]
        with np.errstate(over="ignore"):
            weights = weights.astype(np.float32)
        if mending.nan_as_zero:
            weights.data[np.isnan(weights.data)] = 0
        return SparseMatrix.from_scipy(weights.T if mending.transpose else weights)


def split_layers(
    arrays: Mapping[str, Array], axes: Sequence[str] | None, *, listed: bool
) -> list[SquareLayer]:
    """`listed` is true where each array is one layer."""
    layers, heads = [], 0
    for name, array in arrays.items():
        own = _leading_axes(array, axes, _OF_ONE_ARRAY_A_LAYER if listed else _OF_ONE_ARRAY)
        samples = array.shape[own.index("batch")] if "batch" in own else 1
        heads += math.prod(array.shape[:-2]) // samples
        require_within_limits(samples * array.shape[-1], heads)
        count = array.shape[own.index("layer")] if "layer" in own else 1
        for number in range(count):
            own_name = f"{name or 'layers'}.{number}" if count > 1 or not name else name
            layers.append(SquareLayer(own_name, array, own, number))
    first = layers[0]
    for layer in layers:
        if (layer.size, layer.count("batch")) != (first.size, first.count("batch")):
            raise AttngraphError(
                f"{first.name} has shape {first.array.shape} and {layer.name} {layer.array.shape}, "
                "so they are not layers over the same nodes: choose with `keys=`"
            )
    if axes is None and first.axes:
        read_as = ", ".join([*first.axes, "query", "key"])
        log.info("read %s as (%s); `axes=` names another order", first.array.shape, read_as)
    return layers


def _leading_axes(
    array: Array, stated: Sequence[str] | None, usual: Mapping[int, Sequence[str]]
) -> Sequence[str]:
    count = len(array.shape) - 2
    if stated is None and count in usual:
        return usual[count]
    for axis in stated or ():
        require_choice("axis", axis, AXES)
    if stated is None or len(stated) != count or len(set(stated)) < count:
        raise UsageError(
            f"name each of the {count} axes that {array.shape} has before query and key, from layer, "
            f'batch and head, as in `axes="{",".join(AXES[-count:])}"`'
            if count
            else f"{array.shape} has no axis before query and key, so leave `axes=` out"
        )
    return stated


class _Head(Matrix):
    def __init__(self, array: Array, leading: tuple[int, ...], real: np.ndarray, mending: Mending) -> None:
        self.size, self._array, self._leading, self._real, self._mending = (
            len(real),
            array,
            leading,
            real,
            mending,
        )

    def block(self, rows: Rows) -> np.ndarray:
        if not isinstance(rows, slice):
            return np.concatenate([self.block(slice(row, row + 1)) for row in rows])
        chosen, mending = self._real[rows], self._mending
        span = slice(int(chosen[0]), int(chosen[-1]) + 1)
        try:
            block = self._array.read(
                (*self._leading, *((slice(None), span) if mending.transpose else (span,)))
            )
        except OSError as error:
            raise AttngraphError(f"cannot read the attention: {error}") from error
        block = block.T if mending.transpose else block
        if self.size < block.shape[1]:
            block = block[np.ix_(chosen - chosen[0], self._real)]
        with np.errstate(invalid="ignore", over="ignore"):
            if mending.softmax:
                empty = np.isneginf(block).all(axis=1, keepdims=True)
                block = np.where(empty, 0, special.softmax(block.astype(np.float64), axis=1))
            block = block.astype(np.float32, order="C", copy=False)
        return np.where(np.isnan(block), 0, block) if mending.nan_as_zero else block
