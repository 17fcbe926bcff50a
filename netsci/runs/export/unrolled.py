"""All layers as one network, with a vertex for each node at each depth."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Protocol

import numpy as np
from scipy import sparse

from attngraph_store.matrices.matrix import Matrix
from attngraph_store.records.input_graph import InputGraph, side_by_side
from attngraph_store.support.errors import UsageError, require_choice

from ... import lazy_pandas as pd
from ...core.blocks import reciprocal, scale_rows
from ...core.graph import Graph
from .keep import keep_edges
from .networks import Columns, Network, input_edge_columns
from .signed import signed_edges, signed_network

Layers = int | Iterable[int] | None


class _Unrollable(Protocol):
    """What is used of a `Run`, which is built on this module and so cannot be imported here."""

    @property
    def input_graph(self) -> InputGraph: ...

    def only_sample(self, sample: int) -> "_Unrollable": ...

    def layer_graphs(
        self, layer: Layers, sample: int | None, combine_heads: str, residual: float, *, prior: bool
    ) -> Sequence[Graph]: ...

    def effect_graphs(self, layer: Layers, sample: int | None) -> Sequence[Graph]: ...

    def effect_matrices(self, layer: int) -> Sequence[Matrix]: ...

    def in_running_order(self, layers: list[int]) -> tuple[int, ...]: ...


def unrolled(
    run: _Unrollable,
    aggregate: str,
    keep: str,
    layer: Layers,
    sample: int | None,
    combine_heads: str,
    residual: float,
    reverse: bool,
    prior: bool,
) -> tuple[Callable[[str], Network], int]:
    """What builds the network for a form of export, and at most how many vertices it has."""
    require_choice("aggregate to unroll", aggregate, ("rollout", "effect"))
    if aggregate == "rollout":
        layers = run.layer_graphs(layer, sample, combine_heads, residual, prior=prior)
        return partial(_of_attention, layers, residual, keep, reverse), (len(layers) + 1) * layers[0].size
    if prior or combine_heads != "mean":
        raise UsageError("unrolled effects keep each head's own edges: give no `prior=` or `combine_heads=`")
    layers, alone = run.effect_graphs(layer, sample), run.only_sample(sample or 0)
    return partial(_of_effects, alone, layers, keep, reverse), (len(layers) + 1) * alone.input_graph.size


def _of_attention(layers: Sequence[Graph], residual: float, rule: str, reverse: bool, target: str) -> Network:
    """Node i at depth d is the vertex `d * nodes + i`. Depth 0 is the input.

    The edges from one depth to the one below are the rollout's step. `rule` thins the attention alone, so
    the residual edges are always there.
    """
    first, size = layers[0], layers[0].size
    kept, identity = keep_edges(layers, rule, target), sparse.eye_array(size)
    steps = [
        scale_rows(edges.weights, (1 - residual) * reciprocal(layer.margins.row_sums)) + residual * identity
        for layer, edges in zip(layers, kept, strict=True)
    ]
    by_query = sparse.block_array([[None, 0 * identity], [sparse.block_diag(steps), None]], format="csr")
    by_query.eliminate_zeros()
    depths, nodes = np.divmod(np.arange(by_query.shape[0]), size)
    names = np.array([f"{name}@{depth}" for depth in range(len(layers) + 1) for name in first.node_names])
    numbers = np.array([layer.origin.layers[0] for layer in layers])

    def node_columns() -> Columns:
        stored = {name: column[nodes] for name, column in first.node_data.items() if name != "name"}
        own = {"name": names, "layer": depths, "node": nodes, "node_name": first.node_names[nodes]}
        return side_by_side(stored, own)

    def edge_columns(queries: np.ndarray, keys: np.ndarray) -> Columns:
        is_residual = (nodes[queries] == nodes[keys]) & (residual > 0)
        own = {"layer": numbers[depths[keys]], "residual": is_residual}
        return own | input_edge_columns(first, nodes[queries], nodes[keys])

    made = {"layer": ",".join(map(str, numbers)), "aggregate": "unrolled", "residual": residual, "keep": rule}
    return Network(
        by_query=by_query,
        reverse=reverse,
        mass=float(np.mean([edges.mass for edges in kept])),
        made=first.provenance | made,
        names=names,
        node_columns=node_columns,
        edge_columns=edge_columns,
    )


def _of_effects(run: _Unrollable, layers: Sequence[Graph], rule: str, reverse: bool, target: str) -> Network:
    """Each head's edges on the pairs that `rule` keeps of the `layers`, which hold the effects' sizes."""
    kept, numbers, tables = keep_edges(layers, rule, target), [layer.origin.layers[0] for layer in layers], []
    for number, graph, pairs in zip(numbers, layers, kept, strict=True):
        nodes = np.arange(run.input_graph.size)
        if graph.size < len(nodes):  # it runs over one sequence
            nodes = nodes[run.input_graph.node_data["sequence"] == graph.node_data["sequence"][0]]
        queries, keys = nodes[np.array(pairs.weights.nonzero())]
        among = sparse.csr_array((np.ones(len(keys), bool), (queries, keys)), (run.input_graph.size,) * 2)
        tables.append(signed_edges(run.effect_matrices(number), number, among))
    edges, total = pd.concat(tables), sum(layer.margins.row_sums.sum() for layer in layers)
    made = layers[0].provenance | {"layer": ",".join(map(str, numbers)), "head": None, "keep": rule}
    mass = min(1.0, float(edges["effect"].abs().sum() / (total or 1)))
    order = run.in_running_order(numbers)
    return signed_network(edges, order, run.input_graph, target, reverse=reverse, mass=mass, made=made)
