"""One pass over imported weights, which tells the usual slips apart."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from attngraph_store.matrices.matrix import Matrix
from attngraph_store.records.schema import Layer, Record
from attngraph_store.support.errors import AttngraphError, UsageError
from attngraph_store.support.progress import log, track

from ..core.blocks import values_of
from .axes import Mending

_NEAR_ONE = 0.02  # bfloat16 rows miss 1 by 0.002, and weights rounded for print by more
_TRANSPOSED = "the columns sum to 1 and the rows do not, so the queries seem to be the columns"
NONE_RETURNED = (
    "Hugging Face models return their attention only with attn_implementation='eager' and "
    "output_attentions=True; attention_capture.record needs neither"
)


@dataclass(frozen=True)
class _Summary:
    rows_sum_to_one: bool
    columns_sum_to_one: bool
    is_causal: bool
    is_empty: bool


def check_attention(record: Record, mending: Mending) -> None:
    summaries = _summaries(record)
    if _seems_transposed(summaries) and mending.transpose is not False:
        raise AttngraphError(
            "with --transpose the columns sum to 1 and the rows do not: leave it out"
            if mending.transpose
            else f"{_TRANSPOSED}: pass --transpose, or --no-transpose to keep them as they are"
        )
    _warn_of_slips(record, summaries, "pass --softmax", "--mask causal")


def warn_of_arrays(record: Record) -> None:
    """`check_attention` for `from_arrays`, which takes any weights, and so refuses none of these."""
    summaries = _summaries(record)
    if _seems_transposed(summaries):
        log.warning("%s: if they are, swap the last two axes. The weights are kept as given", _TRANSPOSED)
    else:
        _warn_of_slips(record, summaries, "apply a softmax first", 'mask="causal"')


def _summaries(record: Record) -> list[_Summary]:
    return [
        _summarise(head, f"{layer.name}, head {number},")
        for layer in track(record.layers, "checking layers")
        for number, head in enumerate(layer.heads)
    ]


def _seems_transposed(summaries: list[_Summary]) -> bool:
    by_row = all(summary.rows_sum_to_one for summary in summaries)
    return not by_row and all(summary.columns_sum_to_one for summary in summaries)


def _warn_of_slips(record: Record, summaries: list[_Summary], for_logits: str, causal_option: str) -> None:
    if not all(summary.rows_sum_to_one for summary in summaries):
        log.warning("some rows do not sum to 1, and are kept as they are; for logits, %s", for_logits)
    unstated = record.layers[0].prior.assumed and record.graph.size > record.graph.samples
    if all(summary.is_empty for summary in summaries):
        log.warning("every weight is 0, so there is no attention to measure")
    elif unstated and all(summary.is_causal for summary in summaries):
        log.warning(
            "no query attends to a later key: if the model is causal, pass %s for its baseline", causal_option
        )


def _summarise(head: Matrix, name: str) -> _Summary:
    row_sums, column_sums, is_causal = np.empty(head.size), np.zeros(head.size), True
    for rows, block in head.blocks():
        weights = values_of(block)
        if np.isnan(weights).any():
            raise AttngraphError(
                f"{name} holds NaN, as fully masked rows do: pass --nan-as-zero to empty them"
            )
        if (weights < 0).any():
            raise AttngraphError(f"{name} holds negative values: if they are logits, pass --softmax")
        if np.isinf(weights).any():
            raise AttngraphError(f"{name} holds infinite values, so it is not attention")
        row_sums[rows] = block.sum(axis=1, dtype=np.float64)
        column_sums += block.sum(axis=0, dtype=np.float64)
        if is_causal:
            queries, keys = block.nonzero()
            is_causal = bool((keys <= queries + rows.start).all())
    by_row, by_column = (
        bool((abs(sums[sums > 0] - 1) < _NEAR_ONE).all()) for sums in (row_sums, column_sums)
    )
    return _Summary(by_row, by_column, is_causal, not row_sums.any())


def require_logits(head: Matrix) -> None:
    """A second softmax would flatten the attention without any other sign."""
    if all(block.min() >= 0 and (abs(block.sum(axis=1) - 1) < _NEAR_ONE).all() for _, block in head.blocks()):
        raise UsageError("the rows sum to 1 already, so these are no logits: leave --softmax out")


def require_within_mask(record: Record, mask: str) -> None:
    """A wrong mask would give wrong baselines without any other sign."""
    for number, layer in enumerate(record.layers):
        if any(_outside_mask(layer, record, mask)):
            suspects = "the mask, the direction of the edges" if mask == "graph" else "the mask"
            raise UsageError(
                f"layer {number} attends to pairs that the {mask} mask forbids: check {suspects}, "
                "that rows are queries, and that --padding names any padding"
            )


def _outside_mask(layer: Layer, record: Record, mask: str) -> Iterator[bool]:
    for head in layer.heads:
        for rows, block in head.blocks():
            queries, keys = (block > 1e-6).nonzero()
            queries = queries + rows.start
            if len(keys):
                yield bool(
                    (keys > queries if mask == "causal" else ~record.graph.neighborhood[queries, keys]).any()
                )
