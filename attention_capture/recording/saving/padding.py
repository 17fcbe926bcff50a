"""Which positions of a padded batch hold no node."""

from collections.abc import Sequence

import numpy as np

from attngraph_store.support.errors import UsageError

from ...sites import Lines
from ...tracing.spaces import Spaces, is_node
from .layers import LayerPart


def padded_ids(spaces: Spaces, parts: Sequence[LayerPart], stated: np.ndarray | None) -> np.ndarray:
    """The first layer in which an id is a key decides, and self-attention before cross attention."""
    dense = list({id(part.nodes): part for part in reversed(parts) if isinstance(part.nodes, Lines)}.values())
    dense.sort(key=lambda part: (part.nodes.keys is not part.nodes.queries, parts.index(part)))
    if stated is not None:
        shape = dense[0].nodes.keys.shape if dense else None
        if np.atleast_2d(stated).shape != shape or not stated.any():
            expected = "has no padded batch" if shape is None else f"needs {shape}, true for real positions"
            raise UsageError(f"attention_mask has shape {stated.shape}, and the recording {expected}")
    decided = padded = np.empty(0, np.int64)
    for part in dense:
        keys = part.nodes.keys
        new = is_node(keys) & ~np.isin(keys, decided)
        if new.any():
            real = (
                np.atleast_2d(stated) != 0 if stated is not None and part is dense[0] else _real(spaces, part)
            )
            padded = np.union1d(padded, np.setdiff1d(keys[new & ~real], keys[real]))
            decided = np.union1d(decided, keys[new])
    return padded


def _real(spaces: Spaces, part: LayerPart) -> np.ndarray:
    """(lines, keys)"""
    call, queries, keys = part.calls[0], part.nodes.queries, part.nodes.keys
    if call.attention.padding is not None:
        return ~call.attention.padding
    mask, prior = _on_keys(spaces, part.forward.inputs.masks.get(call.in_decoder), keys), call.attention.prior
    if isinstance(prior, str):
        # Under a causal mask, padding on the right needs no mask of its own.
        is_hidden = prior == "causal" and mask is not None and (mask[:, :-1] >= mask[:, 1:]).all()
        return mask if mask is not None and is_hidden else np.ones(keys.shape, bool)
    count, lines = queries.shape[1], range(len(keys))
    is_self = np.array_equal(keys[:, :count], queries) and not is_node(keys[:, count:]).any()

    def allowed(line: int) -> np.ndarray:
        """(queries, keys). A batch of long texts is never read at once."""
        return np.asarray((prior.read(line) > 0).any(0))

    if mask is not None:
        asking = mask[:, :count] if is_self else np.ones(queries.shape, bool)
        seen = np.array([(allowed(line) & asking[line, :, None]).any(0) for line in lines])
        if not (seen & ~mask & is_node(keys)).any():
            return mask
    # A key that nobody may see is padding, unless the mask is a graph, in which it may be a node.
    real = np.array([allowed(line).any(0) for line in lines])
    is_plain = np.array([_plain_masks(allowed(line), real[line], is_self) for line in lines]).all(0).any()
    return real if is_plain and call.attention.masks_padding else np.ones_like(real)


def _plain_masks(allowed: np.ndarray, real: np.ndarray, is_self: bool) -> list[bool]:
    """For each mask that is no graph, whether it is this line's among its real positions."""
    if not is_self:
        return [((allowed == real) | ~allowed.any(1, keepdims=True)).all()]
    pairs = real[: len(allowed), None] & real
    return [((allowed & pairs) == expected).all() for expected in (pairs, np.tril(pairs))]


def _on_keys(spaces: Spaces, mask: np.ndarray | None, keys: np.ndarray) -> np.ndarray | None:
    """The model's attention_mask, moved as the tokens were."""
    if mask is None or not mask.any():
        return None
    found = spaces.among(keys)
    if len(found) == 1 and found[0].shape == mask.shape:
        return is_node(keys) & mask.ravel()[np.where(is_node(keys), keys - found[0].first, 0)]
    return mask if mask.shape == keys.shape else None
