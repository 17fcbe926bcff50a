"""A last linear map that is much wider than the states, as a language model's over its vocabulary.

It can take half of a pass, while a gradient needs one logit a row, and a deletion one row a sample. So a pass
stops before it, and only the logits that are read are computed.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..cpu_products import product
from .batch import Outputs

_WIDER_THAN = 4  # times its input, which is how wide a feed-forward layer is
_ROWS_TOGETHER = 256


class HeadFinder:
    """Watches one pass, to tell if the logits are the untouched output of such a map."""

    def __init__(self, model: nn.Module) -> None:
        self._candidates = [module for module in model.modules() if is_plain_and_wide(module)]
        self._calls = Counter[nn.Module]()
        self._last: tuple[nn.Linear, Tensor, int] | None = None

    @contextmanager
    def watching(self, unseen: Callable[[], AbstractContextManager[Any]]) -> Iterator[None]:
        """`unseen` pauses the tracer."""

        def note(module: Any, inputs: Any, output: Tensor) -> None:
            self._calls[module] += 1
            with unseen():
                is_exact = len(inputs) == 1 and output.dtype == module.weight.dtype
                is_usable = is_exact and not output.is_inference()
                self._last = (module, output, output._version) if is_usable else None

        with ExitStack() as hooks:
            for module in self._candidates:
                hooks.enter_context(module.register_forward_hook(note))
            yield

    def head_of(self, logits: Tensor) -> nn.Linear | None:
        if self._last is None:
            return None
        module, output, version = self._last
        return (
            module if output is logits and logits._version == version and self._calls[module] == 1 else None
        )


def is_plain_and_wide(module: nn.Module | None) -> bool:
    """Hooks, adapters, offloading and half precision all make it more than its weights say."""
    return (
        type(module) is nn.Linear
        and module.out_features > _WIDER_THAN * module.in_features
        and type(module.weight) is nn.Parameter
        and module.weight.dtype in (torch.float32, torch.float64)
        and not (module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))
    )


class HeadReached(BaseException):
    """Ends a pass. It is no `Exception`, which the model might catch."""

    def __init__(self, states: Tensor) -> None:
        self.states = states


def stopping_at(head: nn.Linear | None) -> AbstractContextManager[Any]:
    def stop(_: nn.Module, inputs: Any) -> None:
        raise HeadReached(inputs[0])

    return nullcontext() if head is None else head.register_forward_pre_hook(stop)


class BeforeHead(Outputs):
    """Outputs that are computed as they are read. Only the rows that `has_output` marks have any."""

    def __init__(self, states: Tensor, has_output: Tensor, head: nn.Linear) -> None:
        self.states, self.has_output, self.head = states, has_output, head

    @cached_property
    def values(self) -> Tensor:  # type: ignore[override]
        return _logits([self])

    def only(self, rows: Any) -> "BeforeHead":
        return BeforeHead(self.states[rows], self.has_output[rows], self.head)

    def entries(self, rows: Any, columns: Any) -> Tensor:
        products = (self.states[rows][:, None] * self.head.weight.detach()[columns]).sum(dim=2)
        return products if self.head.bias is None else products + self.head.bias.detach()[columns]


def computed_together(outputs: Iterable[Outputs]) -> Iterator[Outputs]:
    """The same outputs. Those of short passes share one product, which reads the map's weights only once."""
    waiting: list[BeforeHead] = []

    def computed() -> list[Outputs]:
        parts = _logits(waiting).split([len(each.states) for each in waiting]) if waiting else ()
        waiting.clear()
        return [*map(Outputs, parts)]

    for each in outputs:
        if not isinstance(each, BeforeHead):
            yield from (*computed(), each)
            continue
        rows = sum(len(earlier.states) for earlier in waiting) + len(each.states)
        if waiting and (rows > _ROWS_TOGETHER or each.head is not waiting[0].head):
            yield from computed()
        waiting.append(each)
    yield from computed()


def _logits(parts: Sequence[BeforeHead]) -> Tensor:
    head, states = parts[0].head, torch.cat([each.states for each in parts])
    weight = head.weight.detach()
    if states.requires_grad or states.dtype != torch.float32:
        logits = F.linear(states, weight)
    else:
        logits = product(states[None], weight.T[None])[0]
    if head.bias is not None:
        logits += head.bias.detach()
    lacks_output = ~torch.cat([each.has_output for each in parts])
    return logits.index_fill_(0, lacks_output.nonzero()[:, 0], 0)
