"""Which positions of an imported batch are real."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from attngraph_store.support.errors import UsageError
from attngraph_store.support.progress import log

from ...core.blocks import values_of, with_values
from .axes import Mending, SquareLayer
from .sources import Array, arrays_in


def real_positions(
    layers: Sequence[SquareLayer],
    arrays: Mapping[str, Array],
    padding: Any,
    mending: Mending,
    may_infer: bool,
) -> list[np.ndarray]:
    """For each sample. `padding` is "auto", "none", or an attention mask or its file."""
    shape = layers[0].count("batch"), layers[0].size
    real, rule = np.ones(shape, bool), padding if isinstance(padding, str) else None
    if rule not in ("auto", "none"):
        arrays = dict(arrays_in(Path(padding) if isinstance(padding, str | PathLike) else padding))
    masks = [array for name, array in arrays.items() if name.rpartition(".")[2] == "attention_mask"]
    if rule != "none" and (masks or rule != "auto"):
        mask = np.atleast_2d((masks or [*arrays.values()])[0].read(...)) if arrays else np.empty(0)
        if mask.shape != shape:
            raise UsageError(
                f"the attention mask is {mask.shape}, and the attention has (batch, positions) {shape}: "
                'name the batch with `axes=`, give another mask with `padding=`, or pass `padding="none"`'
            )
        if not np.isin(mask, (0, 1)).all() or not mask.any(axis=1).all():
            raise UsageError(
                "the attention mask needs 1 for real positions, some in every sample, and 0 for padding: "
                "if it is true for padding, invert it"
            )
        real = mask == 1
    elif rule == "auto" and may_infer and "batch" in layers[0].axes:
        real = np.array([_attended_span(layers, sample, mending) for sample in range(shape[0])])
        if any(_seems_left_padded(layers, n, np.flatnonzero(line), mending) for n, line in enumerate(real)):
            log.warning("some samples seem padded on the left: give their attention mask with `padding=`")
    if not real.all():
        reason = (
            "" if masks or rule != "auto" else ', as nothing attends to them; `padding="none"` keeps them'
        )
        log.info("dropped %d of %d positions as padding%s", np.count_nonzero(~real), real.size, reason)
    return [np.flatnonzero(line) for line in real]


def _attended_span(layers: Sequence[SquareLayer], sample: int, mending: Mending) -> np.ndarray:
    """From the first key that gets any attention to the last."""
    everything, attended = np.arange(layers[0].size), np.zeros(layers[0].size, bool)
    for layer in layers:
        for head in range(layer.count("head")):
            for _, block in layer.head(sample, head, everything, mending).blocks():
                weights = values_of(block)
                attended |= with_values(block, (weights != 0) & ~np.isnan(weights)).sum(axis=0) > 0
            if attended[0] and attended[-1]:
                return np.ones_like(attended)
    span = (attended.cumsum() > 0) & (attended[::-1].cumsum()[::-1] > 0)
    return span if span.any() else ~span


def _seems_left_padded(
    layers: Sequence[SquareLayer], sample: int, real: np.ndarray, mending: Mending
) -> bool:
    """In a causal model such padding may see no key, so it attends to all, itself included."""
    heads = (layer.head(sample, h, real, mending) for layer in layers for h in range(layer.count("head")))
    return all(
        first[-1] and not last[0]
        for first, last in (head.rows(np.array([0, len(real) - 1])) for head in heads)
    )
