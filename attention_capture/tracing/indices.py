"""The values of index tensors, which the tracer needs on the host."""

from torch import Tensor

from ..libraries.pyg import unwrapped

_MOST_KEPT = 8


class Indices:
    """Fetches an index from its device once, however many operations use it. A fetch makes the host wait."""

    def __init__(self) -> None:
        self._kept: dict[tuple[object, ...], tuple[Tensor, Tensor]] = {}

    def on_host(self, index: Tensor) -> Tensor:
        index = unwrapped(index)
        if index.is_cpu or index.is_floating_point():
            return index.cpu()
        writes = None if index.is_inference() else index._version
        key = index.device, index.data_ptr(), index.dtype, index.shape, index.stride(), writes
        # The index is kept too, or another could take its address.
        self._kept[key] = self._kept.pop(key) if key in self._kept else (index, index.cpu())
        if len(self._kept) > _MOST_KEPT:
            del self._kept[next(iter(self._kept))]
        return self._kept[key][1]

    def note_writes(self, outputs: list[Tensor], operands: list[Tensor], has_out: bool) -> None:
        """torch counts no write in inference mode or through `.data`. A writing call returns its target."""
        may_be_index = self._kept and outputs and not outputs[0].is_floating_point()
        if may_be_index and (has_out or (operands and outputs[0] is operands[0])):
            self.clear()

    def clear(self) -> None:
        self._kept.clear()
