"""Gathering the ends of edges, and summing messages at their targets."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..libraries.pyg import unwrapped
from .flows import Gather, Operation
from .places import Places, combined, compressed, finest, merged_by_group
from .spaces import GUESSED, Spaces

GATHERS = {"index_select", "getitem", "gather"}
SCATTERS = {"scatter_add", "scatter_reduce", "index_add", "index_reduce", "segment_reduce", "segment_sum_csr"}


@dataclass(frozen=True)
class Scatter:
    """A reduction over edges: row `e` of `messages`, along `axis`, goes to row `index[e]` of the result."""

    messages: Tensor
    axis: int
    index: Tensor
    is_sum: bool


def index_along(index: Tensor, axis: int) -> Tensor | None:
    """An index as a vector, if it was only broadcast to more axes."""
    index = unwrapped(index)
    if index.ndim == 1:
        return index
    if not index.numel():
        return index.new_empty(0)
    line = index[tuple(slice(None) if other == axis else 0 for other in range(index.ndim))]
    others = [other for other in range(index.ndim) if other != axis]
    if all(index.shape[other] == 1 or index.stride(other) == 0 for other in others):
        return line
    return line if (index.movedim(axis, -1) == line).all() else None


def picked_rows(operation: Operation) -> tuple[int, Tensor] | None:
    """The axis and the index, if the operation picks whole rows by a vector of numbers."""
    table = operation.operands[0]
    if operation.name == "getitem":
        key = operation.arguments[1]
        items = list(key) if isinstance(key, tuple) else [key]
        chosen = [place for place, item in enumerate(items) if item is not ... and not _is_everything(item)]
        if len(chosen) != 1:
            return None
        axis, index = chosen[0], items[chosen[0]]
        if any(item is ... for item in items[:axis]):
            axis += table.ndim - len(items)
        is_vector = (
            isinstance(index, Tensor) and index.ndim == 1 and index.dtype in (torch.int32, torch.int64)
        )
        return (axis, unwrapped(index)) if is_vector else None
    axis, index = operation.argument(1, "dim") % table.ndim, operation.argument(2, "index")
    if operation.name == "gather" and any(
        index.shape[a] != table.shape[a] for a in range(table.ndim) if a != axis
    ):
        return None
    vector = index_along(index, axis) if index.ndim else None
    return None if vector is None else (axis, vector)


def _is_everything(item: object) -> bool:
    return isinstance(item, slice) and item == slice(None)


def gather(
    spaces: Spaces, operation: Operation, axis: int, index: Tensor
) -> tuple[Places, tuple[Gather, ...]]:
    places, length = operation.flows[0].places, operation.operands[0].shape[axis]
    rows = operation.indices.on_host(index).numpy()
    picked = [ids if ids.shape[axis] == 1 else compressed(ids.take(rows, axis)) for ids in places]
    table = finest(ids for ids in places if ids.size == ids.shape[axis] == length)
    return combined(spaces, picked), () if table is None else (Gather(table.ravel(), index),)


def scatter_of(operation: Operation) -> Scatter | None:
    if operation.name.startswith("segment"):
        messages = operation.operands[0]
        offsets = operation.keywords.get("offsets", operation.operands[-1])
        counts = operation.keywords.get("lengths")
        counts = unwrapped(offsets).flatten().diff() if counts is None else counts
        is_sum = operation.name == "segment_sum_csr" or operation.argument(1, "reduce") == "sum"
        return Scatter(messages, operation.keywords.get("axis", 0), torch.repeat_interleave(counts), is_sum)
    messages = operation.argument(3, "src", "source")
    axis = operation.argument(1, "dim") % messages.ndim
    index = index_along(operation.argument(2, "index"), axis)
    is_sum = operation.name.endswith("add") or operation.argument(4, "reduce") == "sum"
    return None if index is None else Scatter(messages, axis, index, is_sum)


def with_index(gathers: tuple[Gather, ...], index: Tensor) -> list[Gather]:
    """Those that were made with this very index or, failing that, with an equal one. The latest is first."""
    alike = [each for each in reversed(gathers) if each.index.shape == index.shape]
    same = [
        each
        for each in alike
        if (each.index.data_ptr(), each.index.stride()) == (index.data_ptr(), index.stride())
    ]
    return same or [each for each in alike if each.index.equal(index.to(each.index.dtype))]


def scatter(spaces: Spaces, operation: Operation, call: Scatter) -> Places:
    output, flow = operation.outputs[0], operation.flow_of(call.messages)
    count = output.shape[call.axis]
    shape = [count if axis == call.axis else 1 for axis in range(output.ndim)]
    before = () if call.messages is operation.operands[0] else operation.flows[0].places
    targets = [each for each in with_index(flow.gathers, call.index) if len(each.nodes) >= count]
    sources = [
        each for each in flow.gathers if len(each.nodes) == count and len(each.index) == len(call.index)
    ]
    if targets:
        return combined(spaces, [*before, targets[0].nodes[:count].reshape(shape)])
    if sources:
        return combined(spaces, [*before, sources[-1].nodes.reshape(shape) | GUESSED])
    arrays = list(before)
    for ids in flow.places:
        if not ids.size:
            continue
        if ids.shape[call.axis] == 1:
            arrays.append(ids)
            continue
        moved = np.moveaxis(ids, call.axis, -1)
        lines = moved.reshape(-1, moved.shape[-1])
        groups = operation.indices.on_host(call.index).numpy() + count * np.arange(len(lines))[:, None]
        grouped = merged_by_group(spaces, lines.ravel(), groups.ravel(), count * len(lines))
        arrays.append(compressed(np.moveaxis(grouped.reshape(*moved.shape[:-1], count), -1, call.axis)))
    return combined(spaces, arrays)
