"""Where a pass's nodes lie in its padded or flat batch, and where they go in the run."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from attngraph_store.matrices.joined import Piece, square_piece
from attngraph_store.support.errors import UsageError

from .passes import OnEdges, Padded, Pass, Seen
from .spool import Spooled


@dataclass(frozen=True)
class Sequence:
    """The nodes that some layers run over, with their `numbers` in the run. `real` is as in `Padded`."""

    sizes: np.ndarray
    numbers: np.ndarray
    real: np.ndarray | None
    inputs: dict[str, np.ndarray]

    def fits(self, attention: Padded | OnEdges) -> bool:
        if isinstance(attention, OnEdges):
            return len(attention.row_counts) == len(self.numbers)
        return self.real is not None and attention.real.shape == self.real.shape

    def pieces(self, attention: Padded | OnEdges, values: Spooled) -> list[Piece]:
        """`values` are the layer's weights or its prior."""
        if isinstance(attention, OnEdges):
            columns = attention.columns
            return [
                Piece(self.numbers, attention.row_counts, lambda: self.numbers[columns.read()], values.read)
            ]
        assert self.real is not None
        (lines, places), pieces = self.real.nonzero(), []
        for stop, size in zip(np.cumsum(self.sizes), self.sizes, strict=True):
            nodes = slice(stop - size, stop)
            line = int(lines[nodes.start])
            others = np.setdiff1d(np.flatnonzero(self.real[line]), places[nodes])
            read = partial(_cropped, values, line, places[nodes], others)
            pieces.append(square_piece(self.numbers[nodes], read))
        return pieces


def _cropped(values: Spooled, line: int, places: np.ndarray, others: np.ndarray, head: int) -> np.ndarray:
    rows = values.read(line, head)[places]
    if rows[:, others].any():
        raise UsageError("the model attends from one graph of its batch to another, so they cannot be split")
    return rows[:, places]


def sequence_of(layer: Seen, forward: Pass) -> str:
    """A decoder has tokens of its own. All other layers share the nodes of the input."""
    has_encoder = not all(seen.in_decoder for seen in forward.layers)
    return (
        "decoder" if layer.in_decoder and has_encoder and isinstance(layer.attention, Padded) else "encoder"
    )


def lay_out(
    forward: Pass, start: int, mask: np.ndarray | None, batch: np.ndarray | None
) -> dict[str, Sequence]:
    """The pass's sequences, numbered from `start`. Within a sample, the decoder's tokens come last."""
    layers: dict[str, list[Padded | OnEdges]] = {"encoder": [], "decoder": []}
    for layer in forward.layers:
        layers[sequence_of(layer, forward)].append(layer.attention)
    inputs = forward.inputs[False] if layers["decoder"] else forward.inputs[True] | forward.inputs[False]
    found = {"encoder": (*_sizes(layers["encoder"], mask, batch, inputs.get("batch")), inputs)}
    if layers["decoder"]:
        sizes, real = _sizes(layers["decoder"], None, None, None)
        if len(sizes) == len(found["encoder"][0]):
            found["decoder"] = sizes, real, forward.inputs[True]
    by_sample = np.column_stack([sizes for sizes, _, _ in found.values()])
    owners = np.repeat(np.tile(np.arange(len(found)), len(by_sample)), by_sample.ravel())
    return {
        name: Sequence(sizes, start + np.flatnonzero(owners == number), real, inputs)
        for number, (name, (sizes, real, inputs)) in enumerate(found.items())
    }


def _sizes(
    layers: list[Padded | OnEdges],
    mask: np.ndarray | None,
    batch: np.ndarray | None,
    own_batch: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray | None]:
    """The samples' sizes, and the real positions of the padded layers. The first layer counts nodes."""
    first = layers[0]
    real = next((layer.real for layer in layers if isinstance(layer, Padded)), None)
    if mask is not None:
        if real is None or np.atleast_2d(mask).shape != real.shape or not mask.any():
            expected = (
                "has no padded batch" if real is None else f"needs {real.shape}, true for real positions"
            )
            raise UsageError(f"attention_mask has shape {mask.shape}, and the recording {expected}")
        real = np.atleast_2d(mask) != 0
    count = len(first.row_counts) if isinstance(first, OnEdges) else int(np.asarray(real).sum())
    if real is not None and real.sum() != count:
        real = None
    if batch is not None and (batch.shape != (count,) or (np.diff(batch) < 0).any()):
        raise UsageError(f"batch must give the graph of each of the {count} nodes, in rising order")
    if (
        batch is None
        and own_batch is not None
        and len(own_batch) == count
        and (np.diff(own_batch) >= 0).all()
    ):
        batch = own_batch
    lines = np.zeros(count, int) if real is None else real.nonzero()[0]
    starts = np.diff(lines, prepend=-1) > 0
    if batch is not None:
        starts[1:] |= np.diff(batch) > 0
    return np.diff(np.flatnonzero(starts), append=count), real
