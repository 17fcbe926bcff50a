"""How alike heads, layers and runs are: Pearson's correlation over all entries of their matrices."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from attngraph_store.matrices.matrix import densify, split_rows
from attngraph_store.support.errors import UndefinedError, UsageError
from attngraph_store.support.progress import track

from ..catalog import AGGREGATES
from ..core.bundle import Bundle
from ..core.caching import cached_per_run
from ..core.graph import Graph
from ..core.origin import OneSample, Origin
from ..core.shortcuts import bundle_of
from ..core.undefined import require
from .column import Column
from .cross import is_key, is_query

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
    shift = np.zeros(count)
    if not all_sparse:  # a shift near the mean keeps the variance of nearly uniform attention exact
        shift = np.array([densify(graph.rows(slice(0, 1))).mean(dtype=np.float64) for graph in graphs])
    sums, products = np.zeros(count), np.zeros((count, count))
    for rows in track(split_rows(np.full(size, row_length), 2 * storages[0].block_entries), "correlating"):
        if all_sparse:
            lines = _aligned([sparse.coo_array(graph.rows(rows)) for graph in graphs])
        else:
            lines = np.stack([densify(graph.rows(rows)).ravel() for graph in graphs], dtype=np.float64)
            lines -= shift[:, None]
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
    means, covariances = moments[..., 0, :], moments[..., 1:, :]
    variances = np.linalg.diagonal(covariances)
    spreads = np.sqrt(np.where(variances > _CONSTANT * means**2, variances, np.nan))
    return np.clip(covariances / (spreads[..., None] * spreads[..., None, :]), -1, 1)


@cached_per_run
def _moments_of_all_heads(graph: Graph) -> np.ndarray:
    run = graph.origin.run
    heads = [(layer, head) for layer, count in enumerate(run.heads) for head in range(count)]
    return _moments([run.graph(layer=layer, head=head) for layer, head in heads])


def _moments_of_cross_heads(graph: Graph) -> np.ndarray:
    """Over the pairs of a query and a key. The other entries are zero in every head, which is no likeness."""
    run, (layer,) = graph.origin.run, graph.origin.layers
    moments = _moments([run.graph(layer=layer, head=head) for head in range(run.heads[layer])])
    scale = graph.size**2 / max(1, int(is_query(graph).sum() * is_key(graph).sum()))
    means, products = scale * moments[0], scale * (moments[1:] + np.outer(moments[0], moments[0]))
    return np.vstack([means, products - np.outer(means, means)])


def _moments_of_each_sample(bundle: Bundle) -> np.ndarray:
    lines = np.concatenate(bundle.heads, dtype=np.float64).reshape(-1, bundle.inputs.samples, bundle.size**2)
    means = lines.mean(axis=-1, keepdims=True)
    lines -= means
    by_sample = lines.swapaxes(0, 1)
    return np.concatenate([means.transpose(1, 2, 0), by_sample @ by_sample.mT / bundle.size**2], axis=1)


def _layer_of_each_head(run: OneSample) -> np.ndarray:
    return np.repeat(np.arange(run.layers), run.heads)


def _pairs_of_heads(origin: Origin) -> list[tuple[int, int]]:
    """The graph's heads, each with the others of its layer. Heads are counted through the run."""
    pairs = []
    for layer in origin.layers:
        first, count = sum(origin.run.heads[:layer]), origin.run.heads[layer]
        own = range(count) if origin.head is None else [origin.head]
        pairs += [(first + one, first + other) for one in own for other in range(count) if one != other]
    return pairs


def _pairs_of_layers(origin: Origin) -> list[tuple[int, int]]:
    """The graph's layers with each other, or its one layer with the others of its chain."""
    chain = next(layers for layers in origin.run.stacks.values() if origin.layers[0] in layers)
    others = origin.layers if len(origin.layers) > 1 else chain
    return [(one, other) for one in origin.layers for other in others if one != other]


def _mean_correlation(
    graph: Graph, unit: str, pairs_of: Callable[[Origin], list[tuple[int, int]]]
) -> np.ndarray:
    """`unit` is "head" or "layer". A pair in which one has constant weights is left out."""
    bundle = bundle_of(graph)
    parts, part_of = (bundle.parts, bundle.part_of) if bundle else ([graph.origin], 0)
    pairs = [pairs_of(part) for part in parts]
    require(np.array([bool(own) for own in pairs])[part_of], f"there is only one {unit}")
    if graph.origin.nodes is not None or not AGGREGATES[graph.provenance["aggregate"]].is_attention:
        raise UndefinedError("it describes the run's heads, and this graph is not made of them alone")
    if graph.origin.is_cross:
        moments, sample_of = _moments_of_cross_heads(graph)[None], np.array(0)
        pairs = [(np.array(pairs[0]) - sum(graph.origin.run.heads[: graph.origin.layers[0]])).tolist()]
    elif bundle:
        moments, sample_of = bundle.of_samples(_moments_of_each_sample), bundle.sample_of
    else:
        moments, sample_of = _moments_of_all_heads(graph)[None], np.array(0)
    if unit == "layer":
        run = graph.origin.run
        head_mean = (_layer_of_each_head(run)[:, None] == np.arange(run.layers)) / np.array(run.heads)
        moments = np.concatenate([moments[:, :1], head_mean.T @ moments[:, 1:]], axis=1) @ head_mean
    correlations = _correlations(moments)
    totals, counts = np.zeros((2, len(parts), len(moments)))
    for place, own in enumerate(pairs):
        chosen = correlations[:, *np.array(own, int).reshape(-1, 2).T]
        known = ~np.isnan(chosen)
        totals[place], counts[place] = chosen.sum(axis=-1, where=known), known.sum(axis=-1)
    require(counts[part_of, sample_of] > 0, "the weights are constant")
    return totals[part_of, sample_of] / counts[part_of, sample_of]


COLUMNS = [
    Column(
        "head_similarity",
        "correlation between the heads of a layer",
        lambda graph: _mean_correlation(graph, "head", _pairs_of_heads),
        baseline=False,
        passes=2,
        bundles=True,
        stands_alone=True,
    ),
    Column(
        "layer_similarity",
        "correlation between layers",
        lambda graph: _mean_correlation(graph, "layer", _pairs_of_layers),
        baseline=False,
        passes=2,
        bundles=True,
        stands_alone=True,
    ),
]
