"""Attention that is written out, as in Hugging Face's eager models: a matrix product, then a softmax.

The steps between the two are noted. Replaying them with the product at zero gives the mask and bias.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from .dense import DenseCall, prior_of
from .lineage import tensors_in

_PRODUCTS = {"matmul", "__matmul__", "mm", "bmm", "baddbmm", "einsum"}
_NO_LONGER_LOGITS = {"linear", "layer_norm", "batch_norm", "log_softmax"}


@dataclass(frozen=True)
class _Logits:
    queries: Tensor
    keys: Tensor
    without_content: Callable[[], Tensor]


class EagerAttention:
    """Watches the operations of one call of one module."""

    def __init__(self) -> None:
        self._logits = WeakIdKeyDictionary()

    def see(self, function: Any, arguments: Any, keywords: Any, result: Any) -> DenseCall | None:
        name = getattr(function, "__name__", "")
        result = arguments[0] if name == "__setitem__" else result
        if not isinstance(result, Tensor) or not (self._logits or name in _PRODUCTS):
            return None
        operands = list(tensors_in((arguments, keywords)))
        known = {id(tensor): self._logits[tensor] for tensor in operands if tensor in self._logits}
        if name in _PRODUCTS:
            if len(operands) > 1 and not any(map(_is_parameter, operands[-2:])):
                queries, keys = operands[-2:]
                zeros = {id(keys): lambda: torch.zeros_like(keys)}
                self._logits[result] = _Logits(queries, keys, _replay(function, arguments, keywords, zeros))
        elif known and name not in _NO_LONGER_LOGITS:
            first = next(iter(known.values()))
            if name == "softmax":
                return _attention(first, result, arguments[1] if arguments[1:] else keywords.get("dim"))
            steps = {key: logits.without_content for key, logits in known.items()}
            # Replaying a dropout would draw random numbers that belong to the model.
            step = (
                first.without_content if "dropout" in name else _replay(function, arguments, keywords, steps)
            )
            self._logits[result] = _Logits(first.queries, first.keys, step)
        return None


def _attention(logits: _Logits, weights: Tensor, axis: Any) -> DenseCall | None:
    is_classifier = weights.ndim < 2 or (weights.ndim == 2 and weights.shape[0] != weights.shape[1])
    if is_classifier or axis not in (-1, weights.ndim - 1):
        return None
    with torch.no_grad():
        return DenseCall(logits.queries, logits.keys, weights.detach(), prior_of(logits.without_content()))


def _is_parameter(tensor: Tensor) -> bool:
    return isinstance(tensor, nn.Parameter) or isinstance(tensor._base, nn.Parameter)


def _replay(
    function: Any, arguments: Any, keywords: Any, stand_ins: dict[int, Callable[[], Tensor]]
) -> Callable[[], Tensor]:
    """The same call later, with stand-ins for the tensors of these ids."""

    def postponed(value: Any) -> Callable[[], Any]:
        if type(value) in (list, tuple):
            items, kind = [postponed(item) for item in value], type(value)
            return lambda: kind(item() for item in items)
        return stand_ins.get(id(value)) or (lambda: value)

    positional = postponed(tuple(arguments))
    named = {name: postponed(value) for name, value in keywords.items() if name != "out"}

    def replay() -> Tensor:
        values = list(positional())
        if values and isinstance(values[0], Tensor):
            values[0] = values[0].clone()  # it may be the model's own, and the step may work in place
        result = function(*values, **{name: value() for name, value in named.items()})
        return values[0] if result is None else result

    return replay
