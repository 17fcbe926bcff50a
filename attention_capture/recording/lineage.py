"""Which attention layers each tensor descends from. That tells a chain from parallel branches."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor, strided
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
        self._ancestry, self._moved = WeakIdKeyDictionary(), WeakIdKeyDictionary()
        self._layers = 0

    @classmethod
    def of_inputs(cls, inputs: Any) -> "Lineage":
        """With a bit for each different tensor of numbers, in place of each layer."""
        lineage, tensors = (
            cls(),
            [t for t in tensors_in(inputs) if t.is_floating_point() and t.layout == strided],
        )
        for tensor in tensors:
            if not lineage.of(tensor):
                lineage.new_layer([t for t in tensors if t is tensor or _same(t, tensor)])
        return lineage

    def of(self, value: Any) -> int:
        ancestry = 0
        for tensor in tensors_in(value):
            ancestry |= self._ancestry.get(tensor, 0)
        return ancestry

    def is_moved(self, value: Any) -> bool:
        """Whether its nodes were reordered since a layer. Adding it to an unmoved residual ends that."""
        marks = [self._moved.get(tensor, False) for tensor in tensors_in(value) if tensor in self._ancestry]
        return bool(marks) and all(marks)

    def pass_on(self, inputs: Any, outputs: Any, *, moves: bool = False) -> None:
        if ancestry := self.of(inputs):
            moved = moves or self.is_moved(inputs)
            self._add(outputs, ancestry)
            self._moved.update((tensor, moved) for tensor in tensors_in(outputs))

    def new_layer(self, outputs: Any) -> int:
        bit, self._layers = 1 << self._layers, self._layers + 1
        self._add(outputs, bit)
        return bit

    def _add(self, outputs: Any, ancestry: int) -> None:
        for tensor in tensors_in(outputs):
            self._ancestry[tensor] = self._ancestry.get(tensor, 0) | ancestry


def _same(one: Tensor, other: Tensor) -> bool:
    return one.device == other.device and not (one.is_nested or other.is_nested) and one.equal(other)
