"""Edges in order of effect, of attention and of chance, between the places that some samples share."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from attngraph_store.records.effects import Strongest, edge_list, strongest_first
from attngraph_store.support.progress import track

from ..runs.alignment import Alignment
from ..runs.run import Run

_MOST_OF_A_TASK = 1_000_000


@dataclass(frozen=True)
class Ranking:
    """`edges` join places. One may stand for several edges of a sample, and `costs` has the mean number."""

    edges: np.ndarray
    costs: np.ndarray

    def count_within(self, cost: float) -> int:
        """How many of the first edges stand for no more than so many of a sample's."""
        return int(self.costs.cumsum().searchsorted(cost * (1 + 1e-9), side="right"))


@dataclass(frozen=True)
class Rankings:
    """`possible` is the mean number of edges that a sample has."""

    effect: Ranking
    attention: Ranking
    chance: Ranking
    possible: float


def of_one_sample(run: Run, sample: int, seed: int) -> Rankings:
    """Its nodes are the places. The other rankings are as long as that of the kept effects."""
    nodes = run.input_graph.sample_nodes(sample)
    effects = strongest_first(run.explanation.edge_list(nodes))
    effects["query"] -= nodes.start
    effects["key"] -= nodes.start
    bounds, rng, possible = np.array([0, nodes.stop - nodes.start]), np.random.default_rng(seed), 0
    heaviest, drawn = (Strongest(bounds, max(1, len(effects))) for _ in range(2))
    for number, layer in enumerate(track(run.only_sample(sample).stored_layers, "ranking attention")):
        for head, matrix in enumerate(layer.heads):
            for rows, block in matrix.blocks():
                found = sparse.coo_array(block)
                found.eliminate_zeros()
                possible += found.nnz
                for kept, values in ((heaviest, found.data), (drawn, 1 - rng.random(found.nnz))):
                    large = values > kept.floors[0]
                    kept.add(
                        edge_list(
                            number, head, found.row[large] + rows.start, found.col[large], values[large]
                        )
                    )
    ranked = effects, strongest_first(heaviest.edges()), strongest_first(drawn.edges())
    effect, attention, chance = (Ranking(edges, np.ones(len(edges))) for edges in ranked)
    return Rankings(effect, attention, chance, possible)


def of_task(run: Run, alignment: Alignment, samples: np.ndarray, seed: int) -> Rankings:
    """By means over these samples. An edge that stands for several is ranked by its value for each."""
    is_chosen = np.repeat(np.isin(np.arange(run.samples), samples), run.input_graph.sample_sizes)
    nodes = np.flatnonzero(is_chosen)
    members = sparse.csr_array(
        (np.ones(len(nodes)), (nodes, alignment.places[nodes])), (run.size, alignment.size)
    )
    rng, possible = np.random.default_rng(seed), 0.0
    effect, attention, chance = _Leading(), _Leading(), _Leading()
    for layer, head, pooled in _pooled(run, members):
        counts, weights, effects = (each / len(samples) for each in pooled)
        queries, keys = places = counts.nonzero()
        if len(queries):
            costs = counts[places]
            possible += costs.sum()
            drawn = (1 - rng.random(len(costs))) * costs.clip(min=1)  # so that every edge has the same chance
            for kept, values in ((effect, effects[places]), (attention, weights[places]), (chance, drawn)):
                kept.add(edge_list(layer, head, queries, keys, values)[values != 0], costs[values != 0])
    return Rankings(effect.ranking(), attention.ranking(), chance.ranking(), possible)


class _Leading:
    """The first edges of a task's ranking, of all that it is given."""

    def __init__(self) -> None:
        self._parts = [(edge_list(), np.empty(0))]

    def add(self, edges: np.ndarray, costs: np.ndarray) -> None:
        self._parts.append((edges, costs))
        if sum(len(part) for part, _ in self._parts) > 2 * _MOST_OF_A_TASK:
            leading = self.ranking()
            self._parts = [(leading.edges, leading.costs)]

    def ranking(self) -> Ranking:
        edges, costs = map(np.concatenate, zip(*self._parts, strict=True))
        order = np.argsort(-np.abs(edges["value"]) / costs.clip(min=1), kind="stable")[:_MOST_OF_A_TASK]
        return Ranking(edges[order], costs[order])


def _pooled(run: Run, members: sparse.csr_array) -> Iterator[tuple[int, int, list[sparse.csr_array]]]:
    """For each head and pair of places, sums of the edges, of their attention and of their effects."""
    for number, layer in enumerate(track(run.stored_layers, "aligning samples")):
        for head, (weights, effects) in enumerate(
            zip(layer.heads, run.explanation.matrices(number), strict=True)
        ):
            sums = [sparse.csr_array((members.shape[1],) * 2) for _ in range(3)]
            for rows, block in weights.blocks():
                for place, values in enumerate((block != 0, block, effects.block(rows))):
                    sums[place] += members[rows].T @ sparse.csr_array(values) @ members
            yield number, head, sums


def in_samples(edges: np.ndarray, alignment: Alignment, samples: np.ndarray) -> np.ndarray:
    """All edges of these samples that the given ones stand for, with their nodes counted over the run."""
    owners = np.repeat(np.arange(alignment.graph.samples), alignment.graph.sample_sizes)
    chosen = np.flatnonzero(np.isin(owners, samples))
    nodes = pd.DataFrame({"sample": owners[chosen], "place": alignment.places[chosen], "node": chosen})
    found = pd.DataFrame(edges).merge(nodes, left_on="query", right_on="place")
    found = found.merge(
        nodes, left_on=["sample", "key"], right_on=["sample", "place"], suffixes=("_query", "_key")
    )
    return edge_list(found["layer"], found["head"], found["node_query"], found["node_key"])
