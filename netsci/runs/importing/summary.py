"""One pass over imported weights, for all that the checks and the search for a mask need."""

import zlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from attngraph_store.matrices.matrix import Block, Matrix
from attngraph_store.records.schema import Layer, Record
from attngraph_store.support.errors import AttngraphError
from attngraph_store.support.progress import track

from ...core.blocks import values_of

NEAR_ONE = 0.02  # bfloat16 rows miss 1 by 0.002, and weights rounded for print by more


@dataclass(frozen=True)
class HeadSummary:
    """How a head's rows and columns add up, and where its weights above 0 lie."""

    rows_sum_to_one: bool
    columns_sum_to_one: bool
    weights: int  # how many are above 0
    faint: int  # how many of those nearly underflow
    queries: int  # how many have a weight
    is_even: bool  # whether each query gives all its keys the same
    outline: int  # a checksum of each row's number of keys, its first and its last


@dataclass(frozen=True)
class LayerSummary:
    """A layer's heads, and for each node what they do together."""

    heads: list[HeadSummary]
    behind: np.ndarray  # how far before it its first key is
    ahead: np.ndarray  # how far after it its last key is
    is_attended: np.ndarray

    @cached_property
    def by_fullness(self) -> list[HeadSummary]:
        return sorted(self.heads, key=lambda head: -head.weights)

    @property
    def fullest(self) -> HeadSummary:
        return self.by_fullness[0]


def summarise(record: Record) -> list[LayerSummary]:
    """It refuses values that no attention has."""
    return [_of_layer(layer, record.graph.size) for layer in track(record.layers, "checking layers")]


def _of_layer(layer: Layer, size: int) -> LayerSummary:
    summary = LayerSummary([], np.zeros(size, np.int32), np.zeros(size, np.int32), np.zeros(size, bool))
    for number, head in enumerate(layer.heads):
        _add_head(summary, head, f"layer {layer.name}, head {number},")
    return summary


def _add_head(layer: LayerSummary, head: Matrix, name: str) -> None:
    row_sums, column_sums, faint, is_even = np.empty(head.size), np.zeros(head.size), 0, True
    outline = np.empty((3, head.size), np.int32)
    for rows, block in head.blocks():
        weights = values_of(block)
        _require_weights(weights, name)
        row_sums[rows] = block.sum(axis=1, dtype=np.float64)
        column_sums += block.sum(axis=0, dtype=np.float64)
        outline[:, rows] = _outline(block)
        faint += _count_faint(weights)
        if is_even:
            squares = (block.astype(np.float64) ** 2).sum(axis=1)
            is_even = np.allclose(squares * outline[0, rows], row_sums[rows] ** 2, rtol=1e-5, atol=0)
    counts, first, last = outline
    queries = np.flatnonzero(counts)
    layer.behind[queries] = np.maximum(layer.behind[queries], queries - first[queries])
    layer.ahead[queries] = np.maximum(layer.ahead[queries], last[queries] - queries)
    layer.is_attended[column_sums > 0] = True
    by_row, by_column = (bool((abs(sums[sums > 0] - 1) < NEAR_ONE).all()) for sums in (row_sums, column_sums))
    layer.heads.append(
        HeadSummary(
            by_row, by_column, int(counts.sum()), faint, len(queries), is_even, zlib.crc32(outline.data)
        )
    )


def _require_weights(weights: np.ndarray, name: str) -> None:
    least, most = weights.min(initial=0), weights.max(initial=0)
    if np.isnan(least):
        raise AttngraphError(
            f"{name} holds NaN, as fully masked rows do: pass `nan_as_zero=True` to empty them"
        )
    if least < 0:
        raise AttngraphError(f"{name} holds negative values: if they are logits, pass `softmax=True`")
    if np.isinf(most):
        raise AttngraphError(f"{name} holds infinite values, so it is not attention")


def _outline(block: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's number of keys, its first and its last. An empty row has 0 for each."""
    is_key = block > 0
    if isinstance(is_key, np.ndarray):
        counts = np.count_nonzero(is_key, axis=1)
        first, last = is_key.argmax(axis=1), is_key.shape[1] - 1 - is_key[:, ::-1].argmax(axis=1)
    else:
        is_key.sort_indices()
        counts, keys = np.diff(is_key.indptr), np.append(is_key.indices, 0)
        first, last = keys[is_key.indptr[:-1]], keys[is_key.indptr[1:] - 1]
    return counts, first * (counts > 0), last * (counts > 0)


def _count_faint(weights: np.ndarray) -> int:
    """Near the least float32 or bfloat16, or among the first multiples of the least float16, 2 ** -24."""
    small = weights[(weights > 0) & (weights < 1e-6)]
    return int(np.count_nonzero((small < 1e-30) | (small * 2**24 % 1 == 0)))
