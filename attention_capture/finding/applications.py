"""Where weights have met their values: how to read them there, and how to put others in their place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..nested import with_tensors
from ..tracing.flows import Flow, Operation
from ..tracing.products import Contraction, Factor
from ..tracing.tracer import Tracer
from .found import Found
from .on_edges import WeightedMessages, edge_application
from .trails import Softmax, Trail
from .written import dense_application


@dataclass(frozen=True)
class Application:
    """Weights meet values. `read` works out the rest, and `redo` takes other weights in the model's shape."""

    weights: Tensor
    values: Tensor
    softmax: Softmax | None
    read: Callable[[Callable[[Tensor], Any]], Found | None]
    redo: Callable[[Tensor], Any]
    inputs: Sequence[Tensor]  # without what the result is added to, which ran beside it
    is_tentative: bool = False  # the values may turn out to have been a gate on the weights


def in_product(
    tracer: Tracer,
    operation: Operation,
    product: Contraction,
    weights: Factor,
    values: Factor,
    redo: Callable[[Tensor], Any],
    same_nodes: bool | None,
) -> Application:
    trail, output = tracer.flow(weights.tensor).trail, operation.outputs[0]
    if operation.name in ("addmm", "baddbmm"):
        with torch.no_grad():
            output = redo(weights.tensor) - redo(torch.zeros_like(weights.tensor))

    def read(again: Callable[[Tensor], Any]) -> Found | None:
        return dense_application(tracer, product, weights, trail, output, again, same_nodes)

    return Application(
        weights.tensor, values.tensor, trail.softmax, read, redo, (weights.tensor, values.tensor)
    )


def in_scatter(
    tracer: Tracer, operation: Operation, trail: Trail, messages: WeightedMessages, flows: tuple[Flow, Flow]
) -> Application:
    """`flows` are those of the weights and the values."""
    scatter, output = messages.scatter, operation.outputs[0]
    was_empty = scatter.messages is operation.operands[0] or not operation.flows[0].places

    def redo(new: Tensor) -> Tensor:
        change = messages.summed(messages.weighted(new), output)
        if not was_empty:
            change = change + output - messages.summed(scatter.messages, output)
        return output.copy_(change) if output is operation.operands[0] else change

    def read(again: Callable[[Tensor], Any]) -> Found:
        messages.check(messages.weights, output if was_empty else messages.summed(scatter.messages, output))
        count = output.shape[scatter.axis]
        found = edge_application(tracer, messages, flows, messages.weights, count, again)
        return replace(found, is_prior_assumed=trail.softmax is not None and trail.softmax.is_blended)

    return Application(
        messages.weights,
        messages.values,
        trail.softmax,
        read,
        redo,
        [scatter.messages],
        is_tentative=not trail.is_wide,
    )


def after_late_division(tracer: Tracer, operation: Operation, trail: Trail) -> Application:
    """The values were summed with exponentials first, and are divided by their total only now."""
    messages, flows, summed = trail.pending
    output, axis = operation.outputs[0], messages.scatter.axis
    shape = list(messages.values.shape)
    shape[axis] = summed.shape[axis]
    totals = (
        operation.operands[1].expand(output.shape).reshape(shape).index_select(axis, messages.scatter.index)
    )
    weights = messages.weights / totals[tuple(slice(length) for length in messages.weights.shape)]

    def redo(new: Tensor) -> Tensor:
        return messages.summed(messages.weighted(new), summed).reshape(output.shape)

    def read(again: Callable[[Tensor], Any]) -> Found:
        messages.check(weights, output.reshape(summed.shape))
        found = edge_application(tracer, messages, flows, weights, summed.shape[axis], again)
        return replace(found, places=None)

    return Application(weights, messages.values, trail.softmax, read, redo, operation.operands)


def redone(operation: Operation, weights: Tensor) -> Callable[[Tensor], Any]:
    def redo(new: Tensor) -> Any:
        def change(tensor: Tensor) -> Tensor:
            return (new if tensor is weights else tensor).to(operation.outputs[0].dtype)

        keywords = with_tensors(operation.keywords, change)
        return operation.function(*with_tensors(operation.arguments, change), **keywords)

    return redo
