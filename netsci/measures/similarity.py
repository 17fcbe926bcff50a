"""How alike heads, layers and runs are: Pearson's correlation over all entries of their matrices."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from attngraph_store.matrices.matrix import densify, split_rows
from attngraph_store.support.errors import UndefinedError, UsageError
from attngraph_store.support.progress import track

from ..catalog import AGGREGATES
from ..core.caching import cached_per_run
from ..core.graph import Graph
from .column import Column

_CONSTANT = 1e-12  # a variance this small beside the squared mean is float32 rounding


def similarity(graphs: Sequence[Graph]) -> np.ndarray:
    """Pearson's correlation, over all entries, between graphs on the same nodes.

    Args:
        graphs: Any heads, layers or runs, each as a graph.

    Returns:
        A matrix with a row and a column for each. It is NaN for a graph of constant weights.

    >>> from netsci import from_arrays
    >>> run = from_arrays([[[[1, 0], [0, 1]], [[0, 1], [1, 0]]]])
    >>> similarity([run.graph(head=0), run.graph(head=1)]).round(6).tolist()
    [[1.0, -1.0], [-1.0, 1.0]]
    """
    if len({graph.size for graph in graphs}) != 1:
        raise UsageError("similarity needs one or more graphs with the same number of nodes")
    for graph in graphs:
        next(
            graph.blocks()
        )  # forms the matrix; a product's rows would each time take a pass over its factors
    return _correlations(_moments(graphs))


def _moments(graphs: Sequence[Graph]) -> np.ndarray:
    """The means of the graphs' entries in the first line, and their covariances below."""
    size, count = graphs[0].size, len(graphs)
    storages = [graph.storage for graph in graphs]
    all_sparse = all(storage.is_sparse for storage in storages)
    row_length = sum(storage.entries for storage in storages) // size + 1 if all_sparse else size * count
    shift = 0 if all_sparse else 1 / size  # keeps the variance of nearly uniform attention exact
    sums, products = np.zeros(count), np.zeros((count, count))
    for rows in track(split_rows(np.full(size, row_length), 2 * storages[0].block_entries), "correlating"):
        if all_sparse:
            lines = _aligned([sparse.coo_array(graph.rows(rows)) for graph in graphs])
        else:
            lines = np.stack([densify(graph.rows(rows)).ravel() for graph in graphs], dtype=np.float64)
            lines -= shift
        sums += lines.sum(axis=1)
        products += densify(lines @ lines.T)
    means = sums / size**2
    return np.vstack([means + shift, products / size**2 - np.outer(means, means)])


def _aligned(blocks: Sequence[sparse.coo_array]) -> sparse.csr_array:
    """One line a block, with one column for each pair that any of them holds."""
    pairs = np.concatenate([block.row.astype(np.int64) * block.shape[1] + block.col for block in blocks])
    distinct, columns = np.unique(pairs, return_inverse=True)
    values = np.concatenate([block.data for block in blocks], dtype=np.float64)
    return sparse.csr_array(
        (values, columns, np.cumsum([0] + [b.nnz for b in blocks])), (len(blocks), len(distinct))
    )


def _correlations(moments: np.ndarray) -> np.ndarray:
    means, covariances = moments[0], moments[1:]
    variances = np.diag(covariances)
    spreads = np.sqrt(np.where(variances > _CONSTANT * means**2, variances, np.nan))
    return np.clip(covariances / np.outer(spreads, spreads), -1, 1)


def _head_moments(graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """The moments of all heads of the graph's run, from one pass, and the layer of each head."""
    if graph.origin.nodes is not None or not AGGREGATES[graph.provenance["aggregate"]].is_attention:
        raise UndefinedError("it describes the run's heads, and this graph is not made of them alone")
    run = graph.origin.run
    return _moments_of_all_heads(graph), np.repeat(np.arange(run.layers), run.heads)


@cached_per_run
def _moments_of_all_heads(graph: Graph) -> np.ndarray:
    run = graph.origin.run
    heads = [(layer, head) for layer, count in enumerate(run.heads) for head in range(count)]
    return _moments([run.graph(layer=layer, head=head) for layer, head in heads])


def _mean_of(correlations: np.ndarray) -> float:
    if np.isnan(correlations).all():
        raise UndefinedError("the weights are constant")
    return float(np.nanmean(correlations))


def _head_similarity(graph: Graph) -> float:
    origin = graph.origin
    if all(origin.run.heads[layer] == 1 for layer in origin.layers):
        raise UndefinedError("there is only one head")
    moments, layer_of = _head_moments(graph)
    pairs = (
        (layer_of[:, None] == layer_of)
        & np.isin(layer_of, origin.layers)
        & ~np.eye(len(layer_of), dtype=bool)
    )
    rows = slice(None) if origin.head is None else np.searchsorted(layer_of, origin.layers[0]) + origin.head
    return _mean_of(_correlations(moments)[rows][pairs[rows]])


def _layer_similarity(graph: Graph) -> float:
    origin = graph.origin
    chain = next(layers for layers in origin.run.stacks.values() if origin.layers[0] in layers)
    if len(chain) == 1:
        raise UndefinedError("there is only one layer")
    moments, layer_of = _head_moments(graph)
    head_mean = (layer_of[:, None] == np.arange(origin.run.layers)) / np.array(origin.run.heads)
    correlations = _correlations(np.vstack([moments[0] @ head_mean, head_mean.T @ moments[1:] @ head_mean]))
    others = origin.layers if len(origin.layers) > 1 else chain
    return _mean_of(np.array([correlations[a, b] for a in origin.layers for b in others if a != b]))


COLUMNS = [
    Column(
        "head_similarity",
        "correlation between the heads of a layer",
        _head_similarity,
        baseline=False,
        passes=2,
    ),
    Column("layer_similarity", "correlation between layers", _layer_similarity, baseline=False, passes=2),
]
