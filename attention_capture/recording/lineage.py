"""Which attention layers each tensor descends from. That tells a chain from parallel branches."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)


class Lineage:
    """Each layer has a bit, and a tensor's ancestry is the union of its layers' bits."""

    def __init__(self) -> None:
        self._ancestry = WeakIdKeyDictionary()
        self._layers = 0

    def of(self, value: Any) -> int:
        ancestry = 0
        for tensor in tensors_in(value):
            ancestry |= self._ancestry.get(tensor, 0)
        return ancestry

    def pass_on(self, inputs: Any, outputs: Any) -> None:
        if ancestry := self.of(inputs):
            self._add(outputs, ancestry)

    def new_layer(self, outputs: Any) -> int:
        bit, self._layers = 1 << self._layers, self._layers + 1
        self._add(outputs, bit)
        return bit

    def _add(self, outputs: Any, ancestry: int) -> None:
        for tensor in tensors_in(outputs):
            self._ancestry[tensor] = self._ancestry.get(tensor, 0) | ancestry
