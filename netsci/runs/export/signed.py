"""Edges with effects, unrolled through the layers. Each head has its own, so vertices may share several."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from attngraph_store.matrices.matrix import Matrix
from attngraph_store.records.input_graph import InputGraph, side_by_side
from attngraph_store.support.resources import require_memory

from ... import lazy_pandas as pd
from .keep import EDGE_BYTES, FEWER_EDGES
from .networks import Columns, Network

NO_HEAD = -1  # the layer and the head of a step in the residual stream


def signed_edges(
    effects: Sequence[Matrix], layer: int, among: sparse.csr_array | None = None
) -> pd.DataFrame:
    """A table of one layer's edges that have an effect. `among` is true for the pairs to keep."""
    tables = []
    for head, matrix in enumerate(effects):
        block = sparse.csr_array(matrix.block(slice(0, matrix.size)))
        queries, keys, values = sparse.find(block if among is None else block * among)
        tables.append(
            pd.DataFrame({"layer": layer, "head": head, "query": queries, "key": keys, "effect": values})
        )
    return pd.concat(tables, ignore_index=True)


@dataclass(frozen=True)
class Unrolled:
    """Each vertex is one of the `nodes` at one of the `depths`. Depth 0 is the input.

    `edges` has the vertices `above` and `below`, and the `layer`, `head` and `effect`. Residual edges come
    last.
    """

    nodes: np.ndarray
    depths: np.ndarray
    edges: pd.DataFrame

    @classmethod
    def of(cls, edges: pd.DataFrame, order: Sequence[int], also: Sequence[tuple[int, int]] = ()) -> Unrolled:
        """It has the vertices that an edge touches, and `also` these (node, depth) pairs.

        `order` is that in which the layers ran. Residual edges join each node's vertices, for paths to pass.
        """
        depths = pd.Index(order).get_indexer(edges["layer"])
        ends = [np.column_stack([edges["query"], depths + 1]), np.column_stack([edges["key"], depths])]
        vertices, numbers = np.unique(np.vstack([*ends, *also]).astype(int), axis=0, return_inverse=True)
        above, below = numbers[: 2 * len(edges)].reshape(2, -1)
        lower = np.flatnonzero(np.diff(vertices[:, 0]) == 0)
        residual = {"layer": NO_HEAD, "head": NO_HEAD, "effect": 0.0, "above": lower + 1, "below": lower}
        own = edges[["layer", "head", "effect"]].astype({"effect": float}).assign(above=above, below=below)
        return cls(
            vertices[:, 0], vertices[:, 1], pd.concat([own, pd.DataFrame(residual)], ignore_index=True)
        )


@dataclass(frozen=True, kw_only=True)
class _SignedNetwork(Network):
    table: pd.DataFrame
    has_parallel_edges = True

    @property
    def description(self) -> dict[str, Any]:
        return {name: value for name, value in super().description.items() if name != "kept_mass"}

    def edges(self) -> tuple[np.ndarray, Columns]:
        ends = self.table[["below", "above"] if self.reverse else ["above", "below"]].to_numpy()
        columns = ("weight", "length", "effect", "layer", "head", "residual")
        return ends, {name: self.table[name].to_numpy() for name in columns}


def signed_network(
    edges: pd.DataFrame,
    order: Sequence[int],
    nodes: InputGraph,
    target: str,
    *,
    reverse: bool,
    made: dict[str, Any],
    mass: float = np.nan,
) -> Network:
    """An edge's `weight` is the size of its effect. A residual edge has the largest, to cut no path."""
    require_memory(len(edges) * EDGE_BYTES[target], f"a network of {len(edges)} edges", FEWER_EDGES)
    unrolled = Unrolled.of(edges, order)
    table, size = unrolled.edges, len(unrolled.nodes)
    sizes, is_residual = table["effect"].abs(), table["head"] == NO_HEAD
    weights = sizes.mask(is_residual, sizes.max())
    table = table.assign(weight=weights, length=1 / weights.clip(lower=1e-300), residual=is_residual)
    node_names = nodes.names[unrolled.nodes]
    names = np.array([f"{name}@{depth}" for name, depth in zip(node_names, unrolled.depths, strict=True)])
    stored = {name: column[unrolled.nodes] for name, column in nodes.node_data.items() if name != "name"}
    own = {"name": names, "layer": unrolled.depths, "node": unrolled.nodes, "node_name": node_names}
    return _SignedNetwork(
        by_query=sparse.csr_array((weights, (table["above"], table["below"])), (size, size)),
        reverse=reverse,
        mass=mass,
        made=made,
        names=names,
        node_columns=lambda: side_by_side(stored, own),
        edge_columns=lambda queries, keys: {},
        table=table,
    )
