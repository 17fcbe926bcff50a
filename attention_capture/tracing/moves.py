"""Operations that move elements about. Their places come from running the same operation on the ids."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..nested import with_tensors
from .flows import Flow, Operation
from .places import Places, combined, compressed, finest, merged, reshaped, varies, widened
from .spaces import NOWHERE, PADDING, Spaces, is_node, root_of


def reshape(spaces: Spaces, operation: Operation) -> list[Places]:
    before, after = operation.operands[0].shape, operation.outputs[0].shape
    return [combined(spaces, (reshaped(ids, before, after) for ids in operation.flows[0].places))]


def move(spaces: Spaces, operation: Operation) -> list[Places]:
    """For an operation whose first tensor is the data, and whose others are indices."""
    source, results = operation.operands[0], []
    for ids in operation.flows[0].places:
        shape = list(source.shape)
        if operation.name == "getitem" and _spares_features(operation.arguments[1], ids):
            shape[-1] = 1
        results.append(_run(operation, {id(source): _as_tensor(ids, shape)}))
    return [combined(spaces, arrays) for arrays in zip(*results, strict=True)]


def broadcast(spaces: Spaces, operation: Operation) -> list[Places]:
    return [tuple(widened(ids, operation.outputs[0].ndim) for ids in operation.flows[0].places)]


def strided(spaces: Spaces, operation: Operation) -> list[Places]:
    source, output = operation.operands[0], operation.outputs[0]
    arrays = []
    for ids in operation.flows[0].places:
        memory = _in_memory_order(ids, source)
        arrays.append(
            compressed(memory.as_strided(output.shape, output.stride(), output.storage_offset()).numpy())
        )
    return [combined(spaces, arrays)]


def _in_memory_order(ids: np.ndarray, tensor: Tensor) -> Tensor:
    memory = torch.full((tensor.untyped_storage().nbytes() // tensor.itemsize,), NOWHERE, device="cpu")
    memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).copy_(torch.from_numpy(ids))
    return memory


def pad(spaces: Spaces, operation: Operation) -> list[Places]:
    """Room made at the end is padding. Room made in front may yet be filled with a token."""
    source, amounts = operation.operands[0], list(operation.argument(1, "pad"))
    fill = PADDING if any(amounts[1::2]) else NOWHERE
    arrays = []
    for ids in operation.flows[0].places:
        shape, needed = list(ids.shape), list(amounts)
        for pair in range(len(amounts) // 2):
            axis = source.ndim - 1 - pair
            holds_nodes = ids.shape[axis] > 1 or (source.shape[axis] == 1 and pair > 0)
            if not holds_nodes:
                needed[2 * pair : 2 * pair + 2] = 0, 0
        # Torch takes the fill value as a float, which cannot hold an id. So pad with zeros and shift.
        padded = torch.nn.functional.pad(_as_tensor(ids - fill, shape), needed)
        arrays.append(compressed(padded.numpy() + fill))
    return [combined(spaces, arrays)]


def patches(spaces: Spaces, operation: Operation) -> list[Places]:
    """`F.unfold`, which takes only floats."""
    source, ids = operation.operands[0], finest(operation.flows[0].places)
    assert ids is not None
    values, ranks = np.unique(ids, return_inverse=True)
    ranked = torch.from_numpy(ranks.reshape(ids.shape) + 1.0).expand(source.shape)
    (moved,) = _run(operation, {id(source): ranked})
    return [(np.append(PADDING, values)[moved.astype(int)],)]


def join(spaces: Spaces, operation: Operation) -> list[Places]:
    """`cat` and `stack`. A constant that is joined to nodes becomes a token."""
    output = operation.outputs[0]
    default = {"hstack": min(1, output.ndim - 1), "column_stack": 1}.get(operation.name, 0)
    axis = operation.argument(1, "dim", "axis", default=default) % output.ndim
    parts = []
    for tensor in operation.argument(0, "tensors"):
        places, length = operation.flow_of(tensor).places, 1
        if tensor.ndim < output.ndim:
            if operation.name != "stack" and not tensor.numel():
                continue
            places = tuple(np.expand_dims(ids, axis) for ids in places)
        else:
            length = tensor.shape[axis]
        if length:
            parts.append((tensor, places, length))
    arrays = [ids for _, places, _ in parts for ids in places]
    if not arrays or len(parts) == 1:
        return [tuple(arrays)]
    along = [ids for ids in arrays if varies(ids, [axis])]
    is_last = axis == output.ndim - 1 and axis > 0
    if not along and is_last and max(length for _, _, length in parts) > 1:
        return [_joined_features(spaces, operation, arrays)]
    if not along and len({len(places) > 0 for _, places, _ in parts}) == 2 and _is_wide(parts):
        return [combined(spaces, arrays)]
    shown = [finest([ids for ids in places if varies(ids, [axis])] or places) for _, places, _ in parts]
    shapes = [(*ids.shape[:axis], 1, *ids.shape[axis + 1 :]) for ids in shown if ids is not None]
    shape, pieces = list(np.broadcast_shapes(*shapes)), []
    for (tensor, _, length), ids in zip(parts, shown, strict=True):
        shape[axis] = length
        if ids is None:
            ids = _tokens(spaces, operation, tensor, tuple(shape))
        pieces.append(np.broadcast_to(ids, shape))
    kept = [ids for ids in arrays if along and is_last and not varies(ids, [axis])]  # the queries of logits
    return [combined(spaces, [compressed(np.concatenate(pieces, axis)), *kept])]


def _is_wide(parts: list[tuple[Tensor, Places, int]]) -> bool:
    """Whether the axis is one of features, since one node spans several places along it."""
    return any(places and length > 1 for _, places, length in parts)


def _joined_features(spaces: Spaces, operation: Operation, arrays: list[np.ndarray]) -> Places:
    if any(flow.gathers for flow in operation.flows):
        return combined(spaces, arrays, first_wins=True)
    by_shape: dict[tuple[int, ...], list[np.ndarray]] = {}
    for ids in arrays:
        by_shape.setdefault(ids.shape, []).append(ids)
    return combined(
        spaces, (merged(spaces, np.concatenate(same, -1), [same[0].ndim - 1]) for same in by_shape.values())
    )


def _tokens(spaces: Spaces, operation: Operation, tensor: Tensor, shape: tuple[int, ...]) -> np.ndarray:
    parameter = operation.flow_of(tensor).parameter
    if not tensor.is_floating_point() or math.prod(shape) == 0:
        return np.full(shape, NOWHERE)
    space = spaces.new(shape, "token", parameter or "")
    space.is_unexplained = parameter is None and bool(tensor.any())
    return space.ids()


def write(spaces: Spaces, operation: Operation) -> list[Places]:
    """For an operation that writes its last tensor into its first, as `target[index] = value` does."""
    value = operation.arguments[2] if operation.name == "setitem" else operation.operands[-1]
    old, written = operation.flows[0].places, operation.flow_of(value)
    ids, before = finest(written.places), finest(old)
    if ids is None:
        # A node stays itself when a constant overwrites it. Padding that is filled may be a token.
        if written.parameter is None or before is None or not (before == PADDING).any():
            return [old]
        ids = np.full((1,) * value.ndim, NOWHERE)
    pairs = paired(old, written.places, written.trail is not None)
    if len(pairs) == 1 and len(old) > 1 and operation.flows[0].trail is not None:  # logits were overwritten
        return [old]
    if before is not None and _fills_placeholders(operation, before, ids):
        return [old]
    if len(pairs) == 1:
        pairs = [(before, ids)]
    return [tuple(_written(operation, value, *pair) for pair in pairs)]


def paired(old: Places, new: Places, is_logits: bool) -> list[tuple[Any, Any]]:
    """Each array that is written, after the one that it goes into.

    Logits that fill an empty tensor piece by piece keep their queries and their keys apart.
    """
    new = tuple(ids for ids in new if is_node(ids).any()) or new
    is_filling = len(old) == len(new) and any((ids == NOWHERE).any() for ids in old)
    if is_logits and len(new) > 1 and (not old or is_filling):
        return list(zip(old or [None] * len(new), new, strict=True))
    return [(finest(old), finest(new))]


def _written(operation: Operation, value: Tensor, before: np.ndarray | None, ids: np.ndarray) -> np.ndarray:
    target = operation.operands[0]
    before = np.full((1,) * target.ndim, NOWHERE) if before is None else before
    target_shape, value_shape = list(target.shape), list(value.shape)
    if (
        operation.name == "setitem"
        and value.ndim
        and ids.shape[-1] == 1
        and _spares_features(operation.arguments[1], before)
    ):
        target_shape[-1] = value_shape[-1] = 1
    changed = _as_tensor(before, target_shape).clone()
    results = _run(operation, {id(target): changed, id(value): _as_tensor(ids, value_shape)})
    return results[0] if results else compressed(changed.numpy())


def _fills_placeholders(operation: Operation, before: np.ndarray, written: np.ndarray) -> bool:
    """Whether a mask picks tokens that stand for another input, such as an image. They stay those tokens."""
    has_mask = any(operand.dtype == torch.bool for operand in operation.operands)
    return has_mask and bool(is_node(before).all()) and not np.isin(root_of(written), root_of(before)).any()


def written_through(view: Tensor, places: Places, base: Tensor, old: Flow, is_logits: bool) -> Places:
    """The places of a tensor after a write into one of its views."""
    if not base.is_contiguous() or base.storage_offset() or view.dtype != base.dtype:
        return old.places
    pairs = paired(old.places, places, is_logits)
    if len(pairs) == 1 and len(old.places) > 1 and old.trail is not None:  # logits were overwritten
        return old.places
    return tuple(_written_through(view, base, *pair) for pair in pairs)


def _written_through(view: Tensor, base: Tensor, before: np.ndarray | None, ids: np.ndarray) -> np.ndarray:
    before = np.full((1,) * base.ndim, NOWHERE) if before is None else before
    shape, whole = list(view.shape), list(base.shape)
    strides, offset = list(view.stride()), view.storage_offset()
    width = whole[-1]
    takes_whole_rows = shape[-1] == width and not any(step % width for step in (*strides[:-1], offset))
    if takes_whole_rows and strides[-1] == 1 and ids.shape[-1] == before.shape[-1] == 1:
        shape[-1] = whole[-1] = 1
        strides, offset = [step // width for step in strides], offset // width
    changed = _as_tensor(before, whole).contiguous().clone()
    changed.as_strided(shape, strides, offset).copy_(torch.from_numpy(ids))
    return compressed(changed.numpy())


def _spares_features(key: Any, ids: np.ndarray) -> bool:
    """Whether an index leaves the last axis alone, and the ids do not change along it."""
    items = key if isinstance(key, tuple) else (key,)
    if not ids.ndim or ids.shape[-1] != 1 or any(item is Ellipsis for item in items):
        return False
    masks = [item for item in items if isinstance(item, Tensor) and item.dtype == torch.bool]
    used = sum(item is not None for item in items) + sum(mask.ndim - 1 for mask in masks)
    return used < ids.ndim


def _as_tensor(ids: np.ndarray, shape: Any) -> Tensor:
    return torch.from_numpy(ids).expand(tuple(shape))


def _run(operation: Operation, stand_ins: dict[int, Tensor]) -> list[np.ndarray]:
    def change(tensor: Tensor) -> Tensor:
        return stand_ins[id(tensor)] if id(tensor) in stand_ins else operation.indices.on_host(tensor)

    keywords = {name: value for name, value in operation.keywords.items() if name != "out"}
    arguments, keywords = with_tensors((operation.arguments, keywords), change)
    result = operation.function(*arguments, **keywords)
    if result is None:
        return []
    return [compressed(part.numpy()) for part in ([result] if isinstance(result, Tensor) else result)]
