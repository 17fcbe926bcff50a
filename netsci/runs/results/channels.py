"""The ways by which a layer can carry influence, and a layer as a weighted mixture of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from attngraph_store.matrices.matrix import Block, Matrix, Rows, SparseMatrix, row_numbers
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.schema import Layer

from ...core.blocks import reciprocal, scale_rows, working_type
from ...core.combining import blend, left_product
from ...core.workspace import Workspace

# A model whose attention spans the whole graph may pass messages too, as SAT and GPS do. Its queries then
# depend on their neighbors, and its keys on theirs.
_MESSAGE_CHANNELS = ("neighbors", "two hops", "keys' neighbors", "keys' two hops")
_PRIORS_THAT_SPAN_THE_GRAPH = ("uniform", "causal", "hops")


def channel_names(layer: Layer, nodes: InputGraph) -> list[str]:
    """In the order that weights have throughout this package."""
    names = ["residual", "prior", *(f"head {head}" for head in range(len(layer.heads)))]
    if _may_pass_messages(layer, nodes):
        names += _MESSAGE_CHANNELS
    return names


def _may_pass_messages(layer: Layer, nodes: InputGraph) -> bool:
    return nodes.edges is not None and layer.prior.kind in _PRIORS_THAT_SPAN_THE_GRAPH


def priors_of(layer: Layer, nodes: InputGraph) -> Sequence[Matrix]:
    """Each head's prior over all nodes of a sample, also where the layer runs over one sequence of them."""
    if layer.sequence is None or layer.prior.kind in ("own", "stored"):
        return layer.prior.matrices(layer.heads, nodes)
    members = np.flatnonzero(nodes.node_data["sequence"] == layer.sequence)
    within = layer.prior.matrices(layer.heads, nodes.induced(members))[0]
    places = sparse.eye_array(nodes.size, format="csr")[members]
    return [SparseMatrix.from_scipy(places.T @ sparse.csr_array(within.block(slice(None))) @ places)] * len(
        layer.heads
    )


@dataclass(frozen=True)
class Channels:
    """One layer of one sample. `hop` is a step to a neighbor or to oneself, if there are message channels."""

    heads: Sequence[Matrix]
    prior: Matrix
    hop: sparse.csr_array | None

    @classmethod
    def of(cls, layer: Layer, nodes: InputGraph, *, of_prior: bool = False) -> "Channels":
        """`of_prior` puts each head's prior in its place."""
        hop, priors = None, priors_of(layer, nodes)
        if _may_pass_messages(layer, nodes):
            neighborhood = nodes.neighborhood.astype(np.float32)
            hop = sparse.csr_array(scale_rows(neighborhood, reciprocal(neighborhood.sum(axis=1))))
        return cls(priors if of_prior else layer.heads, blend(priors), hop)

    def each_from(self, vectors: np.ndarray, workspace: Workspace) -> np.ndarray:
        """`vectors @ channel` for every channel, as (channels, vectors, nodes)."""
        parts = [self.prior, *self.heads]  # all one matrix, where the prior stands in for the heads
        by_part = {part: left_product(vectors, part, workspace) for part in dict.fromkeys(parts)}
        prior, *heads = (by_part[part] for part in parts)
        products = [vectors, prior, *heads]
        if self.hop is not None:
            for start in (vectors, sum(heads) / len(heads)):
                products += [start @ self.hop, start @ self.hop @ self.hop]
        return np.array(products)


class Mixture(Matrix):
    """A layer's channels, summed with a weight each."""

    def __init__(self, channels: Channels, weights: np.ndarray) -> None:
        self.size, self._channels, self._weights = channels.prior.size, channels, weights
        self._parts = [channels.prior, *channels.heads]
        self.is_sparse = channels.hop is None and all(part.is_sparse for part in self._parts)

    def row_counts(self) -> np.ndarray:
        return np.minimum(self.size, 1 + sum(part.row_counts().astype(np.int64) for part in self._parts))

    def block(self, rows: Rows) -> Block:
        kind, numbers = working_type(self), row_numbers(rows, self.size)
        residual, *weights = self._weights.astype(kind)
        identity = sparse.csr_array(
            (np.ones(len(numbers), kind), numbers, np.arange(len(numbers) + 1)), (len(numbers), self.size)
        )
        total = residual * (identity if self.is_sparse else identity.toarray())
        hop = self._channels.hop
        attention = 0 * total  # the mean of the heads
        for number, part in enumerate(self._parts):
            if number == 0 or part is not self._parts[number - 1]:
                block = part.block(rows) if self.is_sparse else part.rows(rows)
            total += weights[number] * block
            if hop is not None and number > 0:
                attention += block.astype(kind) / len(self._channels.heads)
        if hop is not None:
            one_hop, two_hops, keys_one_hop, keys_two_hops = weights[len(self._parts) :]
            far = (keys_two_hops * attention + two_hops * identity) @ hop
            total += (keys_one_hop * attention + one_hop * identity + far) @ hop
        return total
