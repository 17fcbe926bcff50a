"""Which keys the mask of a call lets each query see."""

from collections.abc import Iterable

import numpy as np

from ...sites import Lines
from ..passes import Attention, AttentionCall, Pass


def dense_calls(passes: Iterable[Pass]) -> list[tuple[Pass, AttentionCall]]:
    """The first call with each set of lines and prior. Layers mostly share both."""
    found: dict[object, tuple[Pass, AttentionCall]] = {}
    for forward in passes:
        for call in forward.calls:
            if isinstance(call.attention.nodes, Lines):
                found.setdefault((id(call.attention.nodes), call.attention.prior), (forward, call))
    return list(found.values())


def allowed(attention: Attention, line: int) -> np.ndarray:
    """(queries, keys), true where some head may attend. A batch of long texts is never read at once."""
    shape = attention.nodes.queries.shape[1], attention.nodes.keys.shape[1]
    if not isinstance(attention.prior, str):
        return np.broadcast_to((attention.prior.read(line) > 0).any(0), shape)
    return np.tri(*shape, dtype=bool) if attention.prior == "causal" else np.broadcast_to(True, shape)


def seen(attention: Attention, asking: np.ndarray | None = None) -> np.ndarray:
    """(lines, keys): true where some query may see the key. `asking` picks the queries that count."""
    asking = np.ones(attention.nodes.queries.shape, bool) if asking is None else asking
    found = np.zeros(attention.nodes.keys.shape, bool)
    for line in np.flatnonzero(asking.any(1)).tolist():
        found[line] = allowed(attention, line)[asking[line]].any(0)
    return found


def is_full_or_causal(pairs: np.ndarray) -> bool:
    """Whether a square mask is one of the two that are no graph."""
    return bool(pairs.all()) or np.array_equal(pairs, np.tri(len(pairs), dtype=bool))
