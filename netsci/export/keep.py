"""Which edges an export keeps, and how much of the attention that is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from attngraph_store.matrices.matrix import Block
from attngraph_store.support.errors import UsageError
from attngraph_store.support.progress import log
from attngraph_store.support.resources import require_memory

from ..blocks import values_of, with_values
from ..graph import AttentionGraph
from ..measures.recovery import structure_recovery, tie_band

# Bytes of memory for each edge at the peak of building each form.
EDGE_BYTES = {"sparse": 40, "csv": 250, "igraph": 250, "networkx": 800, "gexf": 3500}
FEWER_EDGES = "keep fewer edges, as with --keep top:32"

_RULES = "all, top:K, mass:SHARE, min:WEIGHT or quasi"


@dataclass(frozen=True)
class Kept:
    """`weights` has a row for each source. `mass` is the share of all attention that it holds."""

    weights: sparse.csr_array
    mass: float
    rule: str
    reverse: bool

    def describe(self, graph: AttentionGraph) -> dict[str, Any]:
        """How the exported graph was made."""
        direction = "key to query" if self.reverse else "query to key"
        made = {**graph.provenance, "keep": self.rule, "kept_mass": self.mass, "edge_direction": direction}
        return {name: value for name, value in made.items() if value is not None}


def keep_edges(graph: AttentionGraph, rule: str, reverse: bool, target: str) -> Kept:
    """Zero weights are never edges. Among equal weights the lowest indices are kept."""
    source = graph._structure if rule == "quasi" else graph
    select, work = _selector(source, rule), f"a graph of {graph.size} nodes with these edges"
    if rule == "all" and not graph._lazy.is_sparse:
        edges = sum(int(np.count_nonzero(block)) for _, block in graph._blocks())
        require_memory(edges * EDGE_BYTES[target], work, FEWER_EDGES)
    blocks, edges = [], 0
    for _, block in source._blocks():
        blocks.append(sparse.csr_array(select(block), dtype=np.float64, copy=True))
        blocks[-1].eliminate_zeros()
        edges += blocks[-1].nnz
        require_memory(edges * EDGE_BYTES[target], work, FEWER_EDGES)
    weights, total = sparse.vstack(blocks, format="csr"), graph._margins.row_sums.sum()
    if source is not graph:  # extra tokens stay, without edges
        places = sparse.eye_array(graph.size, format="csr")[~graph._input.node_data["extra_token"]]
        weights = (places.T @ weights @ places).tocsr().sorted_indices()
    mass = 1.0 if rule == "all" or total == 0 else min(1.0, float(weights.sum() / total))
    if rule != "all":
        log.info("%s keeps %d edges with %.2f%% of the attention", rule, weights.nnz, 100 * mass)
    return Kept(sparse.csr_array(weights.T) if reverse else weights, mass, rule, reverse)


def _selector(graph: AttentionGraph, rule: str) -> Callable[[Block], Block]:
    if rule == "all":
        return lambda block: block
    if rule == "quasi":
        return _quasi_adjacency(graph)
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
    if sparse.issparse(block):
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


def _quasi_adjacency(graph: AttentionGraph) -> Callable[[Block], Block]:
    recovery = structure_recovery(graph)
    tied, above = (graph._matrix.block(slice(0, 1)).dtype.type(level) for level in tie_band(recovery.cut))
    places = recovery.kept - sum(np.count_nonzero(values_of(b) > above) for _, b in graph._blocks())

    reaching = sum(np.count_nonzero((values_of(b) >= tied) & (values_of(b) > 0)) for _, b in graph._blocks())
    if reaching > recovery.kept:
        ties = reaching - recovery.kept + places
        log.warning("%d entries tie for the last %d places, which go to the lowest indices", ties, places)

    def select(block: Block) -> Block:
        nonlocal places
        kept = values_of(block) > above
        ties = np.flatnonzero(~kept & (values_of(block) >= tied) & (values_of(block) > 0))[:places]
        kept[ties], places = True, places - len(ties)
        return _where(block, kept)

    return select
