"""Which edges an export keeps, and how much of the attention that is."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from attngraph_store.matrices.matrix import Block
from attngraph_store.support.errors import UsageError
from attngraph_store.support.progress import log
from attngraph_store.support.resources import require_memory

from ..core.blocks import values_of, with_values
from ..core.graph import Graph
from ..measures.input_graph import on_input_nodes
from ..measures.recovery import count_around_cut, quasi_adjacency_blocks, structure_recovery

# Bytes of memory for each edge at the peak of building each form.
EDGE_BYTES = {"sparse": 40, "csv": 250, "igraph": 250, "networkx": 800, "gexf": 3500}
FEWER_EDGES = "keep fewer edges, as with --keep top:32"

_RULES = "all, top:K, mass:SHARE, min:WEIGHT or quasi"


@dataclass(frozen=True)
class KeptEdges:
    """`weights` has a row for each source. `mass` is the share of all attention that it holds."""

    weights: sparse.csr_array
    mass: float
    rule: str
    reverse: bool

    def describe(self, graph: Graph) -> dict[str, Any]:
        """How the exported graph was made."""
        direction = "key to query" if self.reverse else "query to key"
        made = {**graph.provenance, "keep": self.rule, "kept_mass": self.mass, "edge_direction": direction}
        return {name: value for name, value in made.items() if value is not None}


def keep_edges(graph: Graph, rule: str, reverse: bool, target: str) -> KeptEdges:
    """Zero weights are never edges. Among equal weights the lowest indices are kept."""
    source = on_input_nodes(graph) if rule == "quasi" else graph
    selected = _quasi_adjacency(source) if rule == "quasi" else _row_by_row(graph, _selector(rule))
    work = f"a graph of {graph.size} nodes with these edges"
    if rule == "all" and not graph.storage.is_sparse:
        edges = sum(int(np.count_nonzero(block)) for _, block in graph.blocks())
        require_memory(edges * EDGE_BYTES[target], work, FEWER_EDGES)
    blocks, edges = [], 0
    for block in selected:
        blocks.append(sparse.csr_array(block, dtype=np.float64, copy=True))
        blocks[-1].eliminate_zeros()
        edges += blocks[-1].nnz
        require_memory(edges * EDGE_BYTES[target], work, FEWER_EDGES)
    weights, total = sparse.vstack(blocks, format="csr"), graph.margins.row_sums.sum()
    if source is not graph:  # extra tokens stay, without edges
        places = sparse.eye_array(graph.size, format="csr")[~graph.node_data["extra_token"]]
        weights = (places.T @ weights @ places).tocsr().sorted_indices()
    mass = 1.0 if rule == "all" or total == 0 else min(1.0, float(weights.sum() / total))
    if rule != "all":
        log.info("%s keeps %d edges with %.2f%% of the attention", rule, weights.nnz, 100 * mass)
    return KeptEdges(sparse.csr_array(weights.T) if reverse else weights, mass, rule, reverse)


def _row_by_row(graph: Graph, select: Callable[[Block], Block]) -> Iterator[Block]:
    return (select(block) for _, block in graph.blocks())


def _selector(rule: str) -> Callable[[Block], Block]:
    if rule == "all":
        return lambda block: block
    name, _, text = rule.partition(":")
    try:
        amount = int(text) if name == "top" else float(text)
    except ValueError:
        amount = np.nan
    if name == "top" and amount >= 1:
        return lambda block: _heaviest(block, lambda falling: np.full(len(falling), amount))
    if name == "mass" and 0 < amount <= 1:
        return lambda block: _heaviest(block, lambda falling: _count_for_mass(falling, amount))
    if name == "min" and amount >= 0:
        return lambda block: _where(block, values_of(block).astype(np.float32) >= np.float32(amount))
    raise UsageError(f"cannot keep {rule!r}: choose {_RULES}, with K from 1, SHARE up to 1 and WEIGHT from 0")


def _where(block: Block, kept: np.ndarray) -> Block:
    return with_values(block, values_of(block) * kept)


def _heaviest(block: Block, how_many: Callable[[np.ndarray], np.ndarray]) -> Block:
    """The heaviest entries of each row. `how_many` sees rows sorted in falling order."""
    if not isinstance(block, np.ndarray):
        kept = np.zeros(block.nnz, bool)
        lengths = np.diff(block.indptr)
        for length in np.unique(lengths[lengths > 0]):  # rows of one length make a dense block
            positions = block.indptr[:-1][lengths == length, None] + np.arange(length)
            kept[positions] = _heaviest(block.data[positions], how_many) > 0
        return _where(block, kept)
    falling = np.sort(block, axis=1)[:, ::-1]
    counts = np.minimum(how_many(falling), block.shape[1])[:, None]
    cuts = np.take_along_axis(falling, counts - 1, axis=1)
    above, tied = block > cuts, block == cuts
    return block * (above | (tied & (tied.cumsum(axis=1) <= counts - above.sum(axis=1, keepdims=True))))


def _count_for_mass(falling: np.ndarray, share: float) -> np.ndarray:
    if share == 1:
        return np.full(len(falling), falling.shape[1])
    sums = falling.cumsum(axis=1, dtype=np.float64)
    return 1 + (sums < share * (1 - 1e-7) * sums[:, -1:]).sum(axis=1)


def _quasi_adjacency(graph: Graph) -> Iterator[Block]:
    recovery, (above, ties) = structure_recovery(graph), count_around_cut(graph)
    places = recovery.kept - above
    if ties > places:
        log.warning("%d entries tie for the last %d places, which go to the lowest indices", ties, places)
    return (edges * graph.rows(rows) for rows, edges in quasi_adjacency_blocks(graph, recovery, places))
