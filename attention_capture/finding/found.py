"""One attention call, in the two forms that all of them are brought into."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..tracing.places import Places

_BLOCKED = -5000  # models mask with anything from -1e4 to -inf, and may add a bias to that


@dataclass(frozen=True)
class Lines:
    """Dense attention, with weights of shape (lines, heads, queries, keys).

    A line is a sentence, a graph of a padded batch or a window. `queries` and `keys` hold a row of ids for
    each.
    """

    queries: np.ndarray
    keys: np.ndarray


@dataclass(frozen=True)
class Pairs:
    """Attention on edges, with weights of shape (edges, heads).

    `queries` and `keys` hold the ids of all nodes at either end, and `rows` and `columns` pick each edge's.
    """

    queries: np.ndarray
    keys: np.ndarray
    rows: np.ndarray
    columns: np.ndarray


@dataclass
class Found:
    """`weights()` and `prior()` are in the form of `nodes`, and the prior need only broadcast to it.

    `redo` gives the result of the operation again with other weights, and `places` are those of its output
    if tracing alone would not find them.
    """

    nodes: Lines | Pairs
    heads: int
    weights: Callable[[], Tensor]
    prior: Callable[[], Tensor]
    redo: Callable[[Tensor], Any] | None
    places: Places | None = None
    doubts: list[str] = field(default_factory=list)
    is_prior_assumed: bool = False
    has_sink: bool = False  # part of each row went to columns that are not among the keys
    padding: np.ndarray | None = None  # (lines, keys), where the call itself states it
    masks_padding: Callable[[], bool] = lambda: True  # whether a key that nobody sees may be padding
    plain_prior: str | None = None  # "uniform" or "causal", where the call has no other mask
    factors: Callable[[], list[Tensor]] = list  # scaled queries and keys, if only a mask is added to them


def is_blocked(bias: Tensor) -> Tensor:
    return bias < _BLOCKED


def prior_of(bias: Tensor, axis: int = -1) -> Tensor:
    """The softmax of a mask and bias. A row with no allowed key is empty."""
    blocked = is_blocked(bias)
    return bias.float().masked_fill(blocked, -torch.inf).softmax(axis).masked_fill(blocked, 0)


def even_prior(rows: Tensor) -> Tensor:
    """(edges, 1): each query's edges share alike."""
    return 1 / torch.bincount(rows)[rows, None]


def probe_rows(count: int) -> list[int]:
    return sorted({0, count // 2, count - 1}) if count else []


def agree(ours: Tensor, theirs: Tensor) -> bool:
    """Within the rounding of the model's own type. Where the model gave NaN, there is nothing to compare."""
    tolerance = 0.1 if theirs.itemsize < 4 else 5e-3
    theirs = theirs.detach().float()
    gaps = (ours.detach().float() - theirs).abs().masked_fill(~theirs.isfinite(), 0)
    return not gaps.numel() or bool(gaps.max() <= tolerance * theirs.nan_to_num(0, 0, 0).abs().max() + 1e-6)
