"""One forward pass that can be run again: what built-in and recorded models each have to offer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from attngraph_store.records.reruns import Change

from ..sites import Intervention


@dataclass(frozen=True)
class Taps:
    """Where gradients are taken.

    `inputs` gets rows of the embedded input with their nodes' numbers, and gives what takes their place. It
    may be called more than once, as by an encoder and a decoder. `gates` scale each head's output, and are
    (nodes, heads) for each layer. `sites` gets each site after all other changes. With `scored`,
    the user's own score is taken.
    """

    inputs: Callable[[Tensor, Tensor], Tensor] | None = None
    gates: Sequence[Tensor] | None = None
    sites: Intervention | None = None
    scored: bool = False

    def on_all_nodes(self, embedded: Tensor) -> Tensor:
        if self.inputs is None:
            return embedded
        return self.inputs(embedded, torch.arange(len(embedded), device=embedded.device))


class Outputs:
    """What a pass gives: `values`, with a row for each node or sample, and the user's own `score`.

    Reading `only` some rows or `entries` can be much cheaper.
    """

    score: float | None = None

    def __init__(self, values: Tensor, score: float | None = None) -> None:
        self.values, self.score = values, score

    def only(self, rows: np.ndarray) -> "Outputs":
        return Outputs(self.values[rows])

    def entries(self, rows: np.ndarray, columns: np.ndarray) -> Tensor:
        """`columns` has a line for each of `rows`."""
        return self.values[rows[:, None], columns]


class RerunBatch(Protocol):
    """One pass, over the run's `nodes` and `samples`. Within `run`, its nodes count from 0."""

    nodes: slice
    samples: slice

    def run(self, change: Change, taps: Taps) -> Outputs: ...


class BatchWithReadout(RerunBatch, Protocol):
    """One whose outputs may be about whole samples."""

    def last_states(self, taps: Taps) -> tuple[Tensor, np.ndarray]:
        """Before any readout, a row for each node; and true for the nodes that have such a state."""
