"""One graph's weights for the page: all of them, or of a large graph each node's strongest partners."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from attngraph_store.matrices.matrix import densify

from ...core.blocks import reciprocal
from ...core.graph import Graph
from ...runs.export.raster import Raster, largest_weights
from .packing import ZERO, bounds_of, codes_of, levels_text, plain, shares_text

LARGEST_WHOLE, PARTNERS = 600, 6


def packed(graph: Graph, rasters: Mapping[str, Raster], *, with_partners: bool = True) -> dict[str, Any]:
    """`rasters` are the pictures of a large graph, by the name of their order."""
    sums, received = graph.margins.row_sums, graph.margins.received
    common = {"size": graph.size, "received": shares_text(received / (received.sum() or 1))}
    if not np.allclose(sums[sums > 0], 1, atol=0.005):
        common["sums"] = plain(sums)
    if graph.size <= LARGEST_WHOLE:
        return common | {"shares": "".join(shares_text(shares) for _, shares in _shares(graph))}
    pictures = zip(rasters, largest_weights(graph, [*rasters.values()]), strict=True)
    common["pictures"] = {name: levels_text(weights, graph.size) for name, weights in pictures}
    return common | (_partners(graph) if with_partners else {})


def _shares(graph: Graph) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    scale = reciprocal(graph.margins.row_sums)
    for rows, block in graph.blocks(dense=True):
        yield np.arange(graph.size)[rows], block * scale[rows, None]


@dataclass(frozen=True)
class Strongest:
    """For each node, its partners and their shares, heaviest first."""

    nodes: np.ndarray
    shares: np.ndarray

    @classmethod
    def among(cls, nodes: np.ndarray, shares: np.ndarray, count: int) -> "Strongest":
        best = np.argpartition(-shares, count - 1, axis=1)[:, :count]
        best = np.take_along_axis(best, np.argsort(-np.take_along_axis(shares, best, 1), axis=1), 1)
        return cls(*(np.take_along_axis(part, best, 1) for part in np.broadcast_arrays(nodes, shares)))


def strongest(graph: Graph, count: int) -> tuple[Strongest, Strongest]:
    """The keys of each query, and the queries of each key. A node may be among its own."""
    count, keys = min(count, graph.size), []
    queries = Strongest(np.zeros((graph.size, count), int), np.zeros((graph.size, count)))
    for rows, shares in _shares(graph):
        keys.append(Strongest.among(np.arange(graph.size), shares, count))
        candidates = np.hstack([queries.nodes, np.broadcast_to(rows, shares.T.shape)])
        queries = Strongest.among(candidates, np.hstack([queries.shares, shares.T]), count)
    return Strongest(np.vstack([k.nodes for k in keys]), np.vstack([k.shares for k in keys])), queries


def _partners(graph: Graph) -> dict[str, Any]:
    """With the prior of each pair, and how many nodes in all have the share of the last partner."""
    sides = dict(zip(("keys", "queries"), strongest(graph, PARTNERS), strict=True))
    keys, queries = sides.values()
    ties = {name: np.zeros(graph.size, int) for name in sides}
    priors = {name: np.zeros(side.shares.shape) for name, side in sides.items()}
    lasts = {name: codes_of(side.shares[:, -1]) for name, side in sides.items()}
    (key_low, key_high), (query_low, query_high) = map(bounds_of, lasts.values())
    prior_scale = reciprocal(graph.prior.margins.row_sums)
    for rows, shares in _shares(graph):
        ties["keys"][rows] = ((shares >= key_low[rows, None]) & (shares < key_high[rows, None])).sum(axis=1)
        ties["queries"] += ((shares >= query_low) & (shares < query_high)).sum(axis=0)
        prior = densify(graph.prior.rows(rows)) * prior_scale[rows, None]
        priors["keys"][rows] = np.take_along_axis(prior, keys.nodes[rows], 1)
        key, rank = np.isin(queries.nodes, rows).nonzero()
        priors["queries"][key, rank] = prior[rows.searchsorted(queries.nodes[key, rank]), key]
    partners: dict[str, Any] = {
        name: {
            "nodes": np.where(side.shares > 0, side.nodes, 0).ravel().tolist(),
            "shares": shares_text(side.shares),
            "priors": shares_text(priors[name]),
            "ties": np.where(lasts[name] == ZERO, 0, ties[name]).tolist(),
        }
        for name, side in sides.items()
    }
    return partners | {"own": shares_text(graph.diagonal() * reciprocal(graph.margins.row_sums))}
