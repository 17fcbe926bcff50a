"""The matrix by which each layer carries a route, and which of its heads carries an entry."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from attngraph_store.matrices.matrix import Matrix
from attngraph_store.support.errors import UndefinedError

from ..core.blocks import reciprocal
from ..core.combining import WithResidual, blend
from ..runs.results.channels import channel_names
from ..runs.run import Run

RESIDUAL, OTHER = "residual", "other"


@dataclass(frozen=True)
class Step:
    """How one layer carries a route.

    `matrix` is `residual` times the identity, plus the `heads` at their `head_weights`, plus any rest.
    """

    layer: int
    matrix: Matrix
    prior: Matrix
    heads: Sequence[Matrix]
    head_weights: np.ndarray
    residual: float
    normalises: bool  # whether each row of the heads' mean is scaled to sum to 1 first

    def carriers(self, queries: slice, keys: slice) -> np.ndarray:
        """What adds most to each entry: 0 for the residual stream, then the heads, then the rest."""
        heads = np.array([head.rows(queries) for head in self.heads], np.float64)
        by_head = self.head_weights[:, None, None] * heads[..., keys]
        if self.normalises:
            by_head *= reciprocal(heads.sum(axis=2).mean(axis=0))[:, None]
        nodes = np.arange(self.matrix.size)
        residual = self.residual * np.equal.outer(nodes[queries], nodes[keys])
        rest = self.matrix.rows(queries)[:, keys] - by_head.sum(axis=0) - residual
        return np.argmax([residual, *by_head, rest], axis=0)

    def carrier(self, query: int, key: int) -> int | str:
        """That of one entry, by name."""
        names: list[int | str] = [RESIDUAL, *range(len(self.heads)), OTHER]
        return names[self.carriers(slice(query, query + 1), slice(key, key + 1)).item()]


def rollout_steps(run: Run, numbers: tuple[int, ...], residual: float) -> list[Step]:
    """`run` holds one graph."""
    steps = []
    for number in numbers:
        layer = run.stored_layers[number]
        prior = blend(layer.prior.matrices(layer.heads, run.input_graph))
        weights = np.full(len(layer.heads), (1 - residual) / len(layer.heads))
        mixed, mixed_prior = WithResidual(blend(layer.heads), residual), WithResidual(prior, residual)
        steps.append(Step(number, mixed, mixed_prior, layer.heads, weights, residual, normalises=True))
    return steps


def fitted_steps(run: Run, numbers: tuple[int, ...]) -> list[Step]:
    """In the order in which the layers ran, which may pass from chain to chain."""
    fit, steps = run.verification._fit, []
    if fit is None or not run.verification.has_fitted_graph:
        raise UndefinedError(f"there are no fitted routes: {run.verification.why_unmeasured}")
    for number, weights in zip(fit.layers, fit.weights, strict=True):
        if number in numbers:
            layer, nodes = run.stored_layers[number], run.input_graph
            [matrix], [prior] = (fit.mixtures({number: layer}, nodes, of_prior=of) for of in (False, True))
            by_channel = dict(zip(channel_names(layer, nodes), weights, strict=True))
            heads = np.array([by_channel[f"head {head}"] for head in range(len(layer.heads))])
            steps.append(
                Step(number, matrix, prior, layer.heads, heads, by_channel["residual"], normalises=False)
            )
    return steps
