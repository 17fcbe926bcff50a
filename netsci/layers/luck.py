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
from ..core.sampled import rows_to_look_at
from ..measures.communities import communities
from ..measures.motifs import readout_token
from ..measures.shuffling import null_draw
from ..measures.sinks import is_reference
from ..runs.run import Run

LEVEL = 0.05  # the chance of a false finding of one kind, which the layers share
_MOST_SAMPLES, _MOST_KEYS = 32, 32
_TILTS = 2.0 ** np.arange(-1, 7)  # the best one depends on how sharp the rows are, so all are averaged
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


def has_favoured_key(graphs: Iterable[Graph], level: float) -> bool:
    """Whether any key draws more from the other nodes than the luckiest would."""

    def evidence(graph: Graph) -> np.ndarray:
        rows = rows_to_look_at(graph.size)
        weights, prior = _shares(graph, rows, rows[:, None] != np.arange(graph.size))
        drawn = weights.sum(axis=0)
        keys = np.argsort(prior.sum(axis=0) - drawn)[:_MOST_KEYS]  # leaving keys out only lowers the evidence
        means = np.log1p(_tilted(weights)[:, :, None] * prior[:, keys]).sum(axis=1)
        return special.logsumexp(np.outer(_TILTS, drawn[keys]) - means, axis=1) - np.log(graph.size)

    return _is_enough(evidence, graphs, level)


def favours_self(graphs: Iterable[Graph], level: float) -> bool:
    def evidence(graph: Graph) -> np.ndarray:
        rows = rows_to_look_at(graph.size)
        return _evidence_for(rows[:, None] == np.arange(graph.size), *_shares(graph, rows, True))

    return _is_enough(evidence, graphs, level)


def favours_neighbors(graphs: Iterable[Graph], level: float) -> bool:
    def evidence(graph: Graph) -> np.ndarray:
        graph = graph.without_extra_tokens
        rows = rows_to_look_at(graph.size)
        return _evidence_for(densify(graph.neighbors(rows)), *_shares(graph, rows, True))

    return _is_enough(evidence, graphs, level)


def favours_motif(graphs: Iterable[Graph], level: float, motif: str) -> bool:
    def evidence(graph: Graph) -> np.ndarray:
        token, is_node = readout_token(graph), np.logical_not(graph.node_data.get("extra_token", False))
        rows = rows_to_look_at(graph.size) if token is None else np.array([token])
        return _evidence_for(graph.node_data[motif] == 1, *_shares(graph, rows, is_node))

    return _is_enough(evidence, (graph for graph in graphs if (graph.node_data[motif] == 1).any()), level)


def _is_enough(evidence: Callable[[Graph], np.ndarray], graphs: Iterable[Graph], level: float) -> bool:
    """`evidence` gives, for each tilt, the log of a number whose mean on noise is at most 1.

    The product of such numbers ever reaches 1 / level with a chance of at most `level` (Ville's inequality).
    """
    total = np.zeros(len(_TILTS))
    for graph in islice(graphs, _MOST_SAMPLES):
        with suppress(UndefinedError):
            total += evidence(graph)
        if special.logsumexp(total) >= np.log(len(_TILTS) / level):
            return True
    return False


def _evidence_for(is_target: np.ndarray, weights: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """exp(tilt * the weight on the targets) over its mean if each target drew one of its row's weights."""
    targets = np.count_nonzero(is_target & (prior > 0), axis=1)
    chance = (prior * is_target).sum(axis=1) * reciprocal(targets)
    means = np.log1p(chance * _tilted(weights)) @ targets
    return _TILTS * (weights * is_target).sum() - means


def _tilted(weights: np.ndarray) -> np.ndarray:
    """For each tilt and row, the sum of exp(tilt * weight) - 1. Each tilt is twice the one before."""
    terms, sums = np.expm1(_TILTS[0] * weights), []
    for _ in _TILTS:
        sums.append(terms.sum(axis=1))
        terms *= terms + 2
    return np.array(sums)


def _shares(graph: Graph, rows: np.ndarray, is_counted: np.ndarray | bool) -> list[np.ndarray]:
    """Those rows of the graph and of its prior, each normalised over the keys that are counted."""
    chosen = slice(None) if len(rows) == graph.size else rows  # a slice is read far faster
    blocks = [densify(each.rows(chosen)).astype(np.float64) * is_counted for each in (graph, graph.prior)]
    return [block * reciprocal(block.sum(axis=1, keepdims=True)) for block in blocks]
