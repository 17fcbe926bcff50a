"""How alike heads, layers and runs are: Pearson's correlation over all entries of their matrices."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from attngraph_store.matrices.matrix import Matrix, densify, split_rows
from attngraph_store.support.errors import UndefinedError, UsageError
from attngraph_store.support.progress import track

from ..graph import AttentionGraph
from .column import Column

_CONSTANT = 1e-12  # a variance this small beside the squared mean is float32 rounding


def similarity(graphs: Sequence[AttentionGraph]) -> np.ndarray:
    """The correlation between each pair of graphs on the same nodes. It is NaN for constant weights.

    >>> from netsci import from_arrays
    >>> run = from_arrays([[[[1, 0], [0, 1]], [[0, 1], [1, 0]]]])
    >>> similarity([run.graph(head=0), run.graph(head=1)]).round(6).tolist()
    [[1.0, -1.0], [-1.0, 1.0]]
    """
    if len({graph.size for graph in graphs}) != 1:
        raise UsageError("similarity needs one or more graphs with the same number of nodes")
    return _correlations(_moments([graph._matrix for graph in graphs], graphs[0]._workspace.block_entries))


def _moments(matrices: Sequence[Matrix], entries: int) -> np.ndarray:
    """The means of the matrices' entries in the first line, and their covariances below."""
    size, count = matrices[0].size, len(matrices)
    all_sparse = all(matrix.is_sparse for matrix in matrices)
    lengths = (
        np.sum([m.row_counts() for m in matrices], axis=0) if all_sparse else np.full(size, size * count)
    )
    shift = 0 if all_sparse else 1 / size  # keeps the variance of nearly uniform attention exact
    sums, products = np.zeros(count), np.zeros((count, count))
    for rows in track(split_rows(lengths, 2 * entries), "correlating"):
        if all_sparse:
            lines = _aligned([matrix.block(rows).tocoo() for matrix in matrices])
        else:
            lines = np.stack([matrix.rows(rows).ravel() for matrix in matrices], dtype=np.float64)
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


def _head_moments(graph: AttentionGraph) -> tuple[np.ndarray, np.ndarray]:
    """The moments of all heads of the graph's run, from one pass, and the layer of each head."""
    run = graph._origin.run
    if graph._origin.nodes is not None or graph.provenance["aggregate"] == "influence":
        raise UndefinedError("it describes the run's heads, and this graph is not made of them alone")
    if run._head_moments is None:
        heads = [head for layer in run._record.layers for head in layer.heads]
        run._head_moments = _moments(heads, graph._workspace.block_entries)
    return run._head_moments, np.repeat(np.arange(run.layers), run.heads)


def _mean_of(correlations: np.ndarray) -> float:
    if np.isnan(correlations).all():
        raise UndefinedError("the weights are constant")
    return float(np.nanmean(correlations))


def _head_similarity(graph: AttentionGraph) -> float:
    origin = graph._origin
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


def _layer_similarity(graph: AttentionGraph) -> float:
    origin = graph._origin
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
