"""What a measure can have of a graph without a pass over all n² pairs, where the graph allows that."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from attngraph_store.matrices.hops import UNREACHABLE
from attngraph_store.matrices.matrix import Rows, row_numbers
from attngraph_store.support.errors import UndefinedError
from attngraph_store.support.resources import format_size

from .blocks import entries_at, row_of_each_entry
from .even import Even, Formula
from .graph import Graph
from .stack import Stack

_MOST_NEAR_HOPS, _MOST_PAIRS_AN_ENTRY = 32, 8
_ALWAYS_AFFORDABLE = 64 * 10**6  # bytes; less than the interpreter takes


def formula_of(graph: Graph) -> Formula | None:
    return None if isinstance(graph, Stack) or not isinstance(graph._lazy, Formula) else graph._lazy


def even_rows(graph: Graph) -> Even | None:
    """Set if each row of the graph is even over its keys, apart from the diagonal."""
    formula = formula_of(graph)
    return formula if isinstance(formula, Even) else None


def require_bytes_a_node(graph: Graph, each: int, work: str) -> None:
    """For a method whose own arrays outgrow a large sparse graph."""
    if each * graph.size > max(graph._workspace.memory, _ALWAYS_AFFORDABLE):
        raise UndefinedError(f"at this size, {work} needs --memory {format_size(each * graph.size)}")


def hops_of_entries(graph: Graph, rows: Rows, block: sparse.csr_array) -> np.ndarray | None:
    """The hops between the ends of each stored entry, by widening the rows' neighborhoods step by step.

    None if attention goes so far that those would outgrow the block. A search of the whole graph then pays.
    """
    hops, owners = np.full(block.nnz, UNREACHABLE), row_of_each_entry(block)
    for distance, reached in enumerate(_widening(graph, rows, _MOST_PAIRS_AN_ENTRY * block.nnz)):
        if reached is None:  # no path leads to the others
            return hops
        unknown = np.flatnonzero(hops == UNREACHABLE)
        is_reached = entries_at(reached, owners[unknown], block.indices[unknown]).astype(bool)
        hops[unknown[is_reached]] = distance
        if is_reached.all():
            return hops
    return None


def _widening(graph: Graph, rows: Rows, most_pairs: int) -> Iterator[sparse.csr_array | None]:
    """The nodes within 0, 1, 2, ... hops of each row, and None once there are no more."""
    step, queries = graph._input.neighborhood, row_numbers(rows, graph.size)
    degrees, places = np.diff(step.indptr), (np.arange(len(queries)), queries)
    reached = sparse.csr_array((np.ones(len(queries), bool), places), (len(queries), graph.size))
    for _ in range(_MOST_NEAR_HOPS):
        yield reached
        if degrees[reached.indices].sum() > max(most_pairs, graph._workspace.block_entries):
            return
        further = reached @ step
        if further.nnz == reached.nnz:
            yield None
        reached = further
