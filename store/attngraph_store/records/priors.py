"""The attention that a layer's mask and bias alone would give."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from ..matrices.factored import HopBias
from ..matrices.matrix import Matrix, Rows, SparseMatrix, row_numbers
from ..matrices.on_rows import OnRows
from ..matrices.samples import by_sample
from ..support.errors import RunFileError, UsageError, require_choice
from .input_graph import InputGraph

PRIOR_KINDS = ("uniform", "causal", "graph", "hops", "own", "stored")


@dataclass(frozen=True, eq=False)
class Prior:
    """What a layer's mask and bias alone would give. docs/reference/format.md defines the kinds.

    A stored one has a matrix for each of the `heads`, or one that they share. It is `assumed` if nobody
    stated the mask.
    """

    kind: str = "uniform"
    hop_bias: np.ndarray | None = None
    heads: Sequence[Matrix] = ()
    assumed: bool = False

    def __post_init__(self) -> None:
        require_choice("prior", self.kind, PRIOR_KINDS)
        if (self.kind == "hops") != (self.hop_bias is not None) or (self.kind == "stored") != bool(
            self.heads
        ):
            raise UsageError(f"the parts of this prior do not fit its kind, {self.kind!r}")

    def matrices(self, attention: Sequence[Matrix], graph: InputGraph) -> Sequence[Matrix]:
        """One matrix a head, on the rows that were recorded. Heads that share a prior share the object."""
        if self.kind == "own" or len(self.heads) > 1:
            return self.heads or attention
        if self.heads:
            shared = self.heads[0]
        elif graph.samples > 1 and self.kind != "graph":
            [shared] = by_sample(graph.sample_bounds, 1, partial(self._of_sample, attention, graph))
        elif self.hop_bias is not None:
            shared = HopPrior(HopBias(self.hop_bias, graph.hops), graph.size)
        elif self.kind == "graph":
            allowed = graph.neighborhood
            shared = SparseMatrix.from_scipy(sparse.diags_array(1 / np.diff(allowed.indptr)) @ allowed)
        else:
            shared = PLAIN_PRIORS[self.kind](graph.size)
        if graph.recorded_rows is not None and not self.heads:
            shared = OnRows(shared, graph.recorded_rows)
        return [shared] * len(attention)

    def _of_sample(self, attention: Sequence[Matrix], graph: InputGraph, head: int, sample: int) -> Matrix:
        return self.matrices(attention, graph.sample(sample))[head]


def widest_prior(priors: Sequence[Prior]) -> Prior:
    """Of one layer's priors on several batches, the one whose hop bias reaches far enough for all."""
    return max(priors, key=lambda prior: 0 if prior.hop_bias is None else len(prior.hop_bias))


class UniformPrior(Matrix):
    """Equal weight on every key."""

    is_stochastic = True

    def __init__(self, size: int) -> None:
        self.size = size

    def block(self, rows: Rows) -> np.ndarray:
        return np.full((len(row_numbers(rows, self.size)), self.size), 1 / self.size)


class CausalPrior(Matrix):
    """Equal weight on a query itself and on the keys before it."""

    is_stochastic = True

    def __init__(self, size: int) -> None:
        self.size = size

    def block(self, rows: Rows) -> np.ndarray:
        queries = row_numbers(rows, self.size)[:, None]
        return (np.arange(self.size) <= queries) / (queries + 1)


PLAIN_PRIORS: dict[str, Callable[[int], Matrix]] = {"uniform": UniformPrior, "causal": CausalPrior}


def hop_odds(bias: np.ndarray, hops: np.ndarray) -> np.ndarray:
    """In proportion to the attention that a bias by hops alone would give to pairs at these distances."""
    if int(hops.max()) >= len(bias) - 1:
        raise RunFileError("the hop bias is shorter than the graph is deep, so the run's file is damaged")
    table = bias.astype(np.float64)
    return np.exp(table - table.max()).take(hops)


class HopPrior(Matrix):
    """The softmax of a bias by hop distance."""

    is_stochastic = True

    def __init__(self, bias: HopBias, size: int) -> None:
        self.size, self.bias = size, bias

    def block(self, rows: Rows) -> np.ndarray:
        weights = hop_odds(self.bias.table, self.bias.hops.rows(rows))
        weights /= weights.sum(axis=1, keepdims=True)
        return weights
