"""The usual slips in imported attention, each told by its own signs."""

from collections.abc import Sequence

from attngraph_store.hdf5.manifest import past_limits
from attngraph_store.matrices.matrix import Matrix
from attngraph_store.support.errors import AttngraphError, TooLargeError, UsageError
from attngraph_store.support.progress import log

from .summary import NEAR_ONE, LayerSummary

NONE_RETURNED = (
    "Hugging Face models return their attention only with attn_implementation='eager' and "
    "output_attentions=True; attention_capture.record needs neither"
)
GENERATION_STEPS = (
    "generate() returns its attention a step at a time, which is not read: run the model once on the "
    "generated sequences with output_attentions=True, or put generate() inside attention_capture.record"
)


def require_within_limits(nodes: int, heads: int) -> None:
    if excess := past_limits(nodes, heads):
        raise TooLargeError(f"the run would have {excess}: check the order of the axes, or import a part")


def check_sums(summaries: Sequence[LayerSummary], transpose: bool | None) -> None:
    by_row = [all(head.rows_sum_to_one for head in layer.heads) for layer in summaries]
    transposed = [
        number
        for number, layer in enumerate(summaries)
        if not by_row[number] and all(head.columns_sum_to_one for head in layer.heads)
    ]
    if transposed and transpose is not False:
        which = "" if len(transposed) == len(summaries) else f" of layer {transposed[0]}"
        cause = f"the columns{which} sum to 1 and the rows do not"
        raise AttngraphError(
            f"with `transpose=True` {cause}: leave it out"
            if transpose
            else f"{cause}, so the queries seem to be the columns: pass `transpose=True`, or "
            "`transpose=False` to keep them as they are"
        )
    if not all(by_row):
        log.warning(
            "some rows do not sum to 1, and are kept as they are; for logits, apply a softmax first, as "
            "import does with `softmax=True`"
        )
    if not any(layer.fullest.weights for layer in summaries):
        log.warning("every weight is 0, so there is no attention to measure")


def require_logits(head: Matrix) -> None:
    """A second softmax would flatten the attention without any other sign."""
    if all(block.min() >= 0 and (abs(block.sum(axis=1) - 1) < NEAR_ONE).all() for _, block in head.blocks()):
        raise UsageError("the rows sum to 1 already, so these are no logits: leave `softmax=True` out")
