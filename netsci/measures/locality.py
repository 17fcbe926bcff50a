"""Where attention goes in the input graph: how far, and to which classes."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from attngraph_store.matrices.matrix import densify, row_numbers
from attngraph_store.support.errors import UndefinedError

from ..blocks import entries_at, reciprocal, without_diagonal
from ..graph import AttentionGraph, shared
from .column import ByRow, Column
from .labels import UNLABELLED, class_codes
from .self_loops import NO_ATTENTION


@dataclass(frozen=True)
class HopProfile:
    """Entry d of each array is for pairs d hops apart, from 0 (self). Unreachable pairs stand apart.

    `share` is the mean share of a row's attention, and `mean_weight` the mean weight of one pair.
    """

    share: np.ndarray
    mean_weight: np.ndarray
    pairs: np.ndarray
    unreachable_share: float
    unreachable_mean_weight: float
    unreachable_pairs: int


@dataclass(frozen=True)
class ClassAttention:
    """`share[a, b]` is the mean share of its attention that a node of `classes[a]` pays to `classes[b]`."""

    classes: np.ndarray
    share: np.ndarray


@shared
def attention_by_hop(graph: AttentionGraph) -> HopProfile:
    """Hops follow the run's direction. Empty rows are left out.

    >>> from netsci import from_arrays
    >>> graph = from_arrays([[[0.25, 0.75], [0.5, 0.5]]], adjacency=[[0, 1], [0, 0]]).graph()
    >>> attention_by_hop(graph).share.tolist(), attention_by_hop(graph).unreachable_share
    ([0.375, 0.375], 0.25)
    """
    graph = graph._structure
    row_sums, totals = graph._margins.row_sums, np.zeros((3, graph.size + 1))  # unreachable pairs come first
    if not row_sums.any():
        raise UndefinedError(NO_ATTENTION)
    for rows, block in graph._dense_blocks():
        attends = row_sums[rows] > 0
        bins = (graph._input.hops.rows(rows)[attends].astype(np.intp) + 1).ravel()
        weights = block[attends]
        for total, term in zip(totals, (weights / row_sums[rows][attends, None], weights, None), strict=True):
            total += np.bincount(bins, None if term is None else term.ravel(), len(total))
    share, weight, pairs = totals[:, : np.flatnonzero(totals[2])[-1] + 1]
    share, weight = share / np.count_nonzero(row_sums), weight / np.where(pairs > 0, pairs, np.nan)
    return HopProfile(
        share[1:], weight[1:], pairs[1:].astype(int), float(share[0]), float(weight[0]), int(pairs[0])
    )


def nonneighbor_ratio(graph: AttentionGraph) -> float:
    """The mean weight on non-neighbors over the mean weight on neighbors. A node is its own neighbor.

    Weights count as they are, and empty rows are left out. Uniform attention gives 1.

    >>> from netsci import from_arrays
    >>> nonneighbor_ratio(from_arrays([[[0.75, 0.25], [0.25, 0.75]]], adjacency=np.zeros((2, 2))).graph())
    0.3333333333333333
    """
    return _NONNEIGHBOR_RATIO(graph)


@shared
def attention_between_classes(graph: AttentionGraph) -> ClassAttention:
    """Self-loops count. Attention to unlabelled nodes is the rest of a row; a class of empty rows is NaN."""
    classes, codes = class_codes(graph)
    members, row_sums = _membership(codes, len(classes)), graph._margins.row_sums
    totals = np.zeros((len(classes), len(classes)))
    for rows, block in graph._blocks():
        totals += members[rows].T @ (densify(block @ members) * reciprocal(row_sums[rows])[:, None])
    attending = members.T @ (row_sums > 0)
    return ClassAttention(classes, totals / np.where(attending > 0, attending, np.nan)[:, None])


def _membership(codes: np.ndarray, classes: int) -> sparse.csr_array:
    labelled = np.flatnonzero(codes != UNLABELLED)
    return sparse.csr_array((np.ones(len(labelled)), (labelled, codes[labelled])), (len(codes), classes))


@shared
def neighbor_terms(graph: AttentionGraph) -> np.ndarray:
    """For each row: the weight on non-neighbors and their count, then the same for neighbors."""
    graph, terms = graph._structure, []
    for rows, block in graph._blocks():
        near = graph._input.neighborhood[rows]
        count, pairs = np.diff(near.indptr), near.nonzero()
        inside = np.bincount(pairs[0], entries_at(block, *pairs), len(count))
        # Taking the neighbors out, not subtracting their sum, keeps a tiny remainder exact.
        if sparse.issparse(block):
            outside = (block - block * near).sum(axis=1)
        else:
            block = block.copy()
            block[pairs] = 0
            outside = block.sum(axis=1)
        terms.append(
            np.column_stack([outside, graph.size - count, inside, count]) * (inside + outside > 0)[:, None]
        )
    return np.concatenate(terms)


@shared
def _hop_terms(graph: AttentionGraph) -> np.ndarray:
    """For each row, normalised: weight times hops, weight on reachable nodes, on the others, and on all."""
    graph, terms = graph._structure, []
    for rows, block in graph._dense_blocks():
        hops = graph._input.hops.rows(rows)
        distance, reachable, unreachable = (
            np.vecdot(block, part.astype(block.dtype)) for part in (np.maximum(hops, 0), hops >= 0, hops < 0)
        )
        total = reachable + unreachable
        terms.append(np.column_stack([distance, reachable, unreachable, total]) * reciprocal(total)[:, None])
    return np.concatenate(terms)


@shared
def _same_class_terms(graph: AttentionGraph) -> np.ndarray:
    codes, terms = class_codes(graph)[1], []
    for rows, block in graph._blocks():
        own = codes[row_numbers(rows, graph.size)]
        others = without_diagonal(block, rows)
        if sparse.issparse(others):
            owners = np.repeat(np.arange(len(own)), np.diff(others.indptr))
            same = np.bincount(owners, others.data * (codes[others.indices] == own[owners]), len(own))
        else:
            same = np.vecdot(others, (codes == own[:, None]).astype(others.dtype))
        scale = reciprocal(graph._margins.row_sums[rows]) * (own != UNLABELLED)
        terms.append(
            np.column_stack([same, others @ (codes != UNLABELLED).astype(others.dtype)]) * scale[:, None]
        )
    return np.concatenate(terms)


_NONNEIGHBOR_RATIO = ByRow(
    neighbor_terms,
    "there is no non-neighbor, or no attention to neighbors",
    lambda totals: (totals[0] / totals[1]) / (totals[2] / totals[3]),
)

COLUMNS = [
    Column(
        "nonneighbor_ratio",
        "weight on a non-neighbor over that on a neighbor",
        _NONNEIGHBOR_RATIO,
        shown="always",
    ),
    Column(
        "mean_hops",
        "hops that attention travels, where a path exists",
        ByRow(_hop_terms, "no attention goes to a reachable node"),
    ),
    Column(
        "unreachable_share",
        "share of attention where no path leads",
        ByRow(_hop_terms, NO_ATTENTION, lambda totals: totals[2] / totals[3]),
    ),
    Column(
        "same_class_share",
        "share of attention to others that stays in class",
        ByRow(_same_class_terms, "no labelled node attends to another"),
    ),
]
