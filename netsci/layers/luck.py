"""Whether what a layer shows is more than luck: noise has communities too, and keys that draw more.

Each test reads the layer's graph in one sample after another, and stops once it is sure. Its null is that of
`null_draw`: a query's weights might as well have gone to other keys.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import cycle, islice

import numpy as np
from scipy import special

from attngraph_store.matrices.matrix import densify
from attngraph_store.support.errors import UndefinedError

from ..core.blocks import reciprocal, values_of, without_diagonal
from ..core.graph import Graph
from ..measures.communities import communities
from ..measures.favour import LEVEL
from ..measures.shuffling import null_draw
from ..measures.sinks import is_reference
from ..runs.run import Run

_LEAST_GAP, _MOST_DRAWS, _MOST_DRAWN_NODES = 0.05, 16, 768  # in modularity, and of the null
_SPREAD_OF_MODULARITY = 0.35  # times the weights' length over their sum; noise gave 0.13 to 0.32


def layer_in_samples(
    run: Run, samples: Sequence[int], layer: int, combine_heads: str = "mean"
) -> Iterator[Graph]:
    """In a seeded order, as samples are often sorted and a test reads only the first."""
    for sample in np.random.default_rng(0).permutation(samples).tolist():
        yield run.graph(layer=layer, sample=sample, combine_heads=combine_heads)


def holds_in_any_layer(
    test: Callable[[Iterable[Graph], float], bool], run: Run, samples: Sequence[int], layers: Sequence[int]
) -> bool:
    return any(test(layer_in_samples(run, samples, layer), LEVEL / len(layers)) for layer in layers)


def has_communities(graphs: Iterable[Graph], level: float, excess: float | None = None) -> bool:
    """Whether modularity is above that of shuffled rows, by 0.05 and by more than the spread of both.

    A bound on that spread settles clear cases after one draw. The others take the spread from more draws.
    `excess` is the modularity above the prior's, if there is one graph. It may spare even the first.
    """
    if excess is not None:
        [graph] = graphs = list(graphs)
        if excess >= _most_lucky_modularity(graph, level):
            return True
    gaps, variances, nodes = list[float](), {}, 0
    for graph in islice(cycle(graphs), _MOST_DRAWS):
        with suppress(UndefinedError):
            drawn = null_draw(graph, len(gaps), keep_references=True)
            gaps.append(communities(graph).modularity - communities(drawn).modularity)
            variances[graph], nodes = _variance_of_modularity(graph), nodes + graph.size
            scale = np.sqrt(1 / len(variances) + 1 / len(gaps))
            margin = -special.ndtri(level / 2) * np.sqrt(np.mean([*variances.values()]))
            if len(gaps) == _MOST_DRAWS:
                margin = -special.stdtrit(len(gaps) - 1, level) * np.std(gaps, ddof=1)
            if np.mean(gaps) >= max(_LEAST_GAP, margin * scale):
                return True
            if nodes >= _MOST_DRAWN_NODES or (len(gaps) > 2 and np.mean(gaps) < _LEAST_GAP):
                break
    return False


def _most_lucky_modularity(graph: Graph, level: float) -> float:
    """Above the prior's. Noise gains most where each row has one weight, and then less than this."""
    is_other = ~np.eye(graph.size, dtype=bool)
    weights, prior = (densify(each.rows(slice(None))) * is_other for each in (graph, graph.prior))
    expected = prior * (weights.sum(axis=1) * reciprocal(prior.sum(axis=1)))[:, None]
    # A sink is no part of the noise.
    expected *= np.where(is_reference(graph), weights.sum(axis=0) * reciprocal(expected.sum(axis=0)), 1)
    length = np.linalg.norm(weights - expected) / weights.sum()
    return _LEAST_GAP + length * (np.sqrt(graph.size) - _SPREAD_OF_MODULARITY * special.ndtri(level))


def _variance_of_modularity(graph: Graph) -> float:
    """Each weight falls within a community or outside, so sharp rows and few rows make it vary most."""
    weights = values_of(without_diagonal(graph.rows(slice(None)), slice(None))).astype(np.float64)
    return float(_SPREAD_OF_MODULARITY**2 * (weights @ weights) / weights.sum() ** 2)
