"""What each kind of torch operation does to the places of its operands."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch

from . import moves
from .flows import Operation
from .places import Places, combined, compressed, finest, merged, varies, widened
from .products import PRODUCTS, multiply
from .spaces import DOUBTED, NOWHERE, Spaces, is_node, plain

Rule = Callable[[Spaces, Operation], list[Places]]


def elementwise(spaces: Spaces, operation: Operation) -> list[Places]:
    axes = operation.outputs[0].ndim
    arrays = [
        ids if ids.ndim == axes else widened(ids, axes) for flow in operation.flows for ids in flow.places
    ]
    on_edges = sum(bool(flow.gathers) for flow in operation.flows) > 1
    return [combined(spaces, arrays, first_wins=on_edges)] * len(operation.outputs)


def unmoved(spaces: Spaces, operation: Operation) -> list[Places]:
    shape, places = operation.operands[0].shape, operation.flows[0].places
    return [places if output.shape == shape else () for output in operation.outputs]


def constant(spaces: Spaces, operation: Operation) -> list[Places]:
    return [()] * len(operation.outputs)


def on_features(spaces: Spaces, operation: Operation) -> list[Places]:
    """Only the last axis is mixed, as by a linear map."""
    source = operation.operands[0]
    places = combined(spaces, (merged(spaces, ids, [source.ndim - 1]) for ids in operation.flows[0].places))
    if operation.outputs[0].ndim < source.ndim:
        places = tuple(ids[..., 0] for ids in places)
    return [places] + [()] * (len(operation.outputs) - 1)


def with_new_last_axis(spaces: Spaces, operation: Operation) -> list[Places]:
    return [tuple(ids[..., None] for ids in operation.flows[0].places)]


def look_up(spaces: Spaces, operation: Operation) -> list[Places]:
    """An embedding. Token ids that were shifted, or that a layer has attended over already, are new nodes."""
    index, places = operation.operands[0], operation.flows[0].places
    ids = finest(places)
    if ids is not None and ((ids == NOWHERE).any() or any(space.is_attended for space in spaces.among(ids))):
        places = (spaces.new(tuple(index.shape), "input").ids(),)
    return [tuple(ids[..., None] for ids in places)]


def reduced_axes(operation: Operation) -> list[int]:
    source = operation.operands[0]
    position = 2 if operation.name in ("norm", "linalg_norm", "linalg_vector_norm", "topk", "kthvalue") else 1
    axes = operation.argument(position, "dim", "axis")
    if axes is None or isinstance(axes, bool):
        axes = [-1] if operation.name in ("topk", "sort", "argsort", "kthvalue") else range(source.ndim)
    return [axis % max(1, source.ndim) for axis in ([axes] if isinstance(axes, int) else axes)]


def reduce(spaces: Spaces, operation: Operation) -> list[Places]:
    if operation.name in ("max", "min") and len(operation.operands) > 1:
        return elementwise(spaces, operation)
    flow, axes, output = operation.flows[0], reduced_axes(operation), operation.outputs[0]
    if not output.ndim:
        return constant(spaces, operation)
    arrays = [ids for ids in flow.places if not varies(ids, axes)]
    if flow.trail is None or not arrays:  # else a sum over keys belongs to its query alone
        arrays = [merged(spaces, ids, axes) for ids in flow.places]
    if output.ndim < operation.operands[0].ndim:
        arrays = [ids.squeeze(tuple(axes)) for ids in arrays]
    return [combined(spaces, arrays)] * len(operation.outputs)


def on_grid(spaces: Spaces, operation: Operation) -> list[Places]:
    """A convolution or a pooling. If it changes the grid, the cells of the new grid are new nodes."""
    source, output = operation.operands[0], operation.outputs[0]
    named = [int(digit) for digit in operation.name if digit.isdigit()]
    cells = list(range(source.ndim - named[0] if named else 2, source.ndim))
    channels = [cells[0] - 1] if "conv" in operation.name else []
    arrays = []
    for ids in operation.flows[0].places:
        same_grid = [ids.shape[axis] in (1, output.shape[axis]) for axis in cells]
        if all(same_grid) and (varies(ids, cells) or source.shape[cells[0] :] == output.shape[cells[0] :]):
            arrays.append(merged(spaces, ids, channels))
        elif (inner := _without_border(ids, cells)).shape[cells[0] :] == output.shape[cells[0] :]:
            arrays.append(merged(spaces, inner, channels))
        elif ids is finest(operation.flows[0].places):
            lowest = compressed(ids.min((*channels, *cells), keepdims=True))
            if is_node(lowest).all():
                parents = np.broadcast_to(
                    plain(lowest), (*lowest.shape[: cells[0]], *output.shape[cells[0] :])
                )
                arrays.append(spaces.derived(parents, "grid").ids())
    return [combined(spaces, arrays)] * len(operation.outputs)


def _without_border(ids: np.ndarray, axes: list[int]) -> np.ndarray:
    for axis in axes:
        others = tuple(other for other in range(ids.ndim) if other != axis)
        ids = ids.compress(is_node(ids).any(others), axis)
    return ids


def unknown(spaces: Spaces, operation: Operation) -> list[Places]:
    arrays = [ids for flow in operation.flows for ids in flow.places]
    return [in_doubt(spaces, arrays, output) for output in operation.outputs]


def in_doubt(spaces: Spaces, arrays: list[np.ndarray], output: torch.Tensor) -> Places:
    """The arrays that still fit, marked so that a layer which relies on them says so."""

    def fits(ids: np.ndarray) -> bool:
        return ids.ndim == output.ndim and all(
            a in (1, b) for a, b in zip(ids.shape, output.shape, strict=True)
        )

    return combined(spaces, (ids | DOUBTED for ids in arrays if fits(ids)), first_wins=True)


_NAMES: dict[Rule, str] = {
    elementwise: """
        rsub rdiv rtruediv rpow truediv floordiv rfloordiv floor_divide mod imod itruediv iadd isub imul ipow
        and or xor iand ior invert where masked_fill multiply divide subtract true_divide clip polar
        complex""",
    unmoved: """
        to type type_as float double half bfloat16 long int cpu cuda contiguous clone detach data deepcopy
        requires_grad pin_memory real imag conj dropout dropout1d dropout2d dropout3d alpha_dropout
        feature_alpha_dropout layer_norm rms_norm batch_norm group_norm instance_norm local_response_norm
        normalize softmax log_softmax gumbel_softmax softmin softmax_csr cumsum cumprod tril triu relu6 gelu
        silu leaky_relu prelu rrelu elu selu celu mish softplus softsign logsigmoid log_sigmoid hardswish
        hardsigmoid hardtanh threshold tanhshrink fill fill_diagonal index_fill zero""",
    constant: """
        zeros_like ones_like empty_like full_like rand_like randn_like randint_like new_zeros new_ones
        new_empty new_full new_tensor new arange nonzero unique bincount bernoulli""",
    on_features: """
        linear bilinear glu lstm gru rnn_tanh rnn_relu lstm_cell gru_cell view_as_complex grouped_mm
        scaled_dot_product_attention multi_head_attention_forward flex_attention multinomial""",
    with_new_last_axis: "one_hot view_as_real",
    look_up: "embedding",
    reduce: """
        sum nansum mean nanmean prod max min amax amin argmax argmin median std var var_mean std_mean norm
        linalg_norm linalg_vector_norm logsumexp count_nonzero topk sort argsort kthvalue""",
    multiply: " ".join(PRODUCTS),
    moves.reshape: "view view_as reshape reshape_as flatten unflatten squeeze unsqueeze ravel",
    moves.broadcast: "expand expand_as broadcast_to",
    moves.move: """
        getitem transpose permute t T mT H mH swapaxes swapdims movedim moveaxis select narrow split chunk
        unbind tensor_split split_with_sizes unfold diagonal roll flip fliplr flipud rot90 repeat tile
        repeat_interleave
        index_select gather take_along_dim masked_select pixel_shuffle pixel_unshuffle""",
    moves.strided: "as_strided",
    moves.pad: "pad",
    moves.join: "cat concat concatenate stack hstack vstack column_stack",
    moves.write: "setitem copy index_copy index_put scatter masked_scatter",
}
_RULES = {name: rule for rule, names in _NAMES.items() for name in names.split()}


@cache
def rule_for(function: object, name: str) -> Rule:
    if function is torch.nn.functional.unfold:
        return moves.patches
    if name in _RULES:
        return _RULES[name]
    if name.startswith("conv") or "pool" in name or name == "interpolate":
        return on_grid
    overloads = getattr(torch.ops.aten, name.removeprefix("special_"), None) if name else None
    if overloads is not None and any(
        torch.Tag.pointwise in getattr(overloads, overload).tags for overload in overloads.overloads()
    ):
        return elementwise
    return unknown
