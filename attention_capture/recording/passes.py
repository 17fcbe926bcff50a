"""What one forward pass leaves behind: its layers' attention, on disk, sorted into chains."""

import math
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from attngraph_store.matrices.joined import edge_pattern

from .dense import DenseCall
from .message_passing import EdgeCall
from .spool import Spool, Spooled


@dataclass(frozen=True)
class Padded:
    """`weights` is (batch, heads, n, n) and `prior` broadcasts to it. `real` marks what is no padding."""

    weights: Spooled
    prior: Spooled
    real: np.ndarray

    @classmethod
    def of(cls, call: DenseCall, spool: Spool, positions: int | None, mask: np.ndarray | None) -> "Padded":
        """`positions` is how many the calling module was given, and `mask` the model's attention_mask."""
        shape, size = call.weights.shape, call.weights.shape[-1]
        batch = shape[0] if len(shape) > 2 else 1
        # Only four axes say where the batch ends and the heads begin.
        if len(shape) != 4 and positions and not positions % size and not math.prod(shape[:-1]) % positions:
            batch = positions // size
        weights, prior = (
            part.expand(shape).reshape(batch, -1, size, size) for part in (call.weights, call.prior)
        )
        prior = prior[:, :1] if (prior == prior[:, :1]).all() else prior
        allowed = _array((prior > 0).any(1))
        real = _real_positions(allowed, mask) if call.padding is None else ~_array(call.padding)
        prior = prior[:1] if (prior == prior[:1]).all() else prior
        return cls(spool.put(_array(weights.float())), spool.put(_array(prior)), real)

    @property
    def heads(self) -> int:
        return self.weights.shape[1]


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.numpy(force=True)


def _real_positions(allowed: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    if mask is not None and mask.shape == allowed.shape[:2]:
        real = mask != 0
        if real.any() and not (allowed & real[:, :, None] & ~real[:, None]).any():
            return real
    # A key that nobody may see is padding, unless the mask is a graph, in which it may be a node.
    real = np.asarray(allowed.any(axis=1))
    pairs = real[:, :, None] & real[:, None]
    is_plain = any(((allowed & pairs) == expected).all() for expected in (pairs, np.tril(pairs)))
    return real if is_plain else np.ones_like(real)


@dataclass(frozen=True)
class OnEdges:
    """Compressed rows over all nodes of a pass. `weights` is (heads, entries) and `prior` (1, entries)."""

    row_counts: np.ndarray
    columns: Spooled
    weights: Spooled
    prior: Spooled

    @classmethod
    def of(cls, call: EdgeCall, spool: Spool, size: int) -> "OnEdges":
        row_counts, *parts = edge_pattern(call.queries, call.keys, call.weights, size)
        return cls(row_counts, *map(spool.put, parts))

    @property
    def heads(self) -> int:
        return self.weights.shape[0]


@dataclass(frozen=True)
class Seen:
    """One layer's call. `bit` marks what descends from it, and `ancestry` has the bits of its queries.

    `moved` is true if its nodes are in another order than the earlier layers'.
    """

    name: str
    attention: Padded | OnEdges
    in_decoder: bool
    bit: int
    ancestry: int
    moved: bool


@dataclass
class Pass:
    """`inputs` holds the model's input_ids, attention_mask, edge_index and batch; True keys a decoder's."""

    layers: list[Seen] = field(default_factory=list)
    inputs: dict[bool, dict[str, np.ndarray]] = field(default_factory=lambda: {False: {}, True: {}})

    def stacks(self) -> dict[str, list[Seen]]:
        """A layer continues a chain only if its queries descend from the chain's last layer."""
        chains: list[list[Seen]] = []
        for layer in self.layers:
            before = [
                c for c in chains if c[-1].bit & layer.ancestry and c[-1].in_decoder == layer.in_decoder
            ]
            if before:
                max(before, key=lambda chain: _likeness(chain[-1], layer)).append(layer)
            else:
                chains.append([layer])
        for name_of in _STACK_NAMES:
            named = {name_of(chain[0]): chain for chain in chains}
            if len(named) == len(chains):
                break
        return named


def _likeness(earlier: Seen, layer: Seen) -> tuple[bool, int, int]:
    shared = sum(a == b for a, b in zip(earlier.name.split("."), layer.name.split("."), strict=False))
    return type(earlier.attention) is type(layer.attention), shared, earlier.bit


# The first of these that tells the chains apart names them.
_STACK_NAMES = (
    lambda first: "main",
    lambda first: "decoder" if first.in_decoder else "encoder",
    lambda first: "local" if isinstance(first.attention, OnEdges) else "global",
    lambda first: first.name,
)
