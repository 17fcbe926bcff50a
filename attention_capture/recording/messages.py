"""Messages that pass between nodes with no attention, as in a GCN or the local half of GPS."""

from collections.abc import Collection

import numpy as np

from ..finding.trails import Stage
from ..libraries import pyg
from ..tracing.flows import Flow, Operation, as_array
from ..tracing.neighbors import SCATTERS, Scatter, scatter_of, with_index
from ..tracing.products import PRODUCTS, nodes_summed_over, product_of
from ..tracing.spaces import Spaces
from .calls import ModuleCall


class FixedMessages:
    """The modules of one pass that gather and scatter along edges, or multiply by an adjacency.

    `direction` is "in" if the first of them sent from the sources of the input's edges to their targets.
    `is_complete` turns false where code could not be followed, which may have passed more.
    """

    def __init__(self) -> None:
        self.direction: str | None = None
        self.is_complete = True
        self._is_sum: dict[str, bool] = {}

    def senders(self, attending: Collection[str]) -> list[str]:
        """A softmax over edges takes a maximum too, so in a module that attends only sums count."""
        return [name for name, is_sum in self._is_sum.items() if is_sum or name not in attending]

    def see(self, spaces: Spaces, operation: Operation, caller: ModuleCall, edges: np.ndarray | None) -> None:
        if (operation.name not in SCATTERS and operation.name not in PRODUCTS) or self._is_sum.get(
            caller.name
        ):
            return
        if any(flow.trail is not None and flow.trail.stage >= Stage.EXPONENTIAL for flow in operation.flows):
            return
        if operation.name in PRODUCTS:
            if _is_by_adjacency(spaces, operation):
                self._is_sum[caller.name] = True
        elif (scatter := scatter_of(operation)) and _is_along_edges(operation, scatter):
            self._is_sum[caller.name] = scatter.is_sum
            self.direction = self.direction or pyg.direction_of(caller.module) or _direction(scatter, edges)


def _is_along_edges(operation: Operation, scatter: Scatter) -> bool:
    """Whether rows were picked from the nodes by one index, and go back to them by another."""
    count, gathers = operation.outputs[0].shape[scatter.axis], operation.flow_of(scatter.messages).gathers
    at_targets = with_index(gathers, scatter.index)
    return any(
        len(each.nodes) == count
        and len(each.index) == len(scatter.index)
        and not each.index.equal(scatter.index)
        for each in gathers
        if each not in at_targets
    )


def _is_by_adjacency(spaces: Spaces, operation: Operation) -> bool:
    shapes = [operand.shape for operand in operation.operands]
    if any(map(_is_learned_score, operation.flows)) or not any(len(set(each)) < len(each) for each in shapes):
        return False
    product = product_of(operation)
    if len(product.factors) != 2 or len(summed := product.summed) != 1:
        return False
    for matrix, states in (product.factors, product.factors[::-1]):
        own = [letter for letter in matrix.letters if letter not in states.letters]
        if matrix.length(summed) in map(matrix.length, own) and nodes_summed_over(
            spaces, operation.flow_of(states.tensor).places, states.axes(summed)
        ):
            return True
    return False


def _is_learned_score(flow: Flow) -> bool:
    """A product of queries and keys, which has an axis for each."""
    return flow.trail is not None and flow.parameter is not None and len(flow.trail.places_of_product) > 1


def _direction(scatter: Scatter, edges: np.ndarray | None) -> str | None:
    if edges is None:
        return None
    receivers = as_array(scatter.index[: edges.shape[1]])  # loops may have been appended
    return next(
        (name for name, ends in (("in", edges[1]), ("out", edges[0])) if np.array_equal(receivers, ends)),
        None,
    )
