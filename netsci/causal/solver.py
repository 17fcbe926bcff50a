"""Find the weights and coefficients that bring the aggregate nearest to the measured rows.

The product is linear in the weights of any one layer. So the layers take turns: one pass over the attention
gives each channel's part of the measured rows, and the optimiser then works on those few numbers alone.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from ..runs.results.calibration import FIRST_COEFFICIENTS, Calibrated, Predicted, Probed
from .examples import Example

_SWEEPS, _STEPS_A_TURN = 2, 25
_PULL_ON_COEFFICIENTS, _PULL_ON_WEIGHTS = 1e-3, 5e-5  # toward where they start
_ROUNDED_BELOW = 0.02  # of an entry; total variation has a corner at zero, on which L-BFGS would stall


class Objective:
    """The mean total variation of some examples, as a function of what is linear in their product."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self._examples = examples
        self._truth = np.concatenate([example.influence.ravel() for example in examples])
        self._counts = np.concatenate([np.full(len(example.nodes), example.size) for example in examples])
        self._starts = np.cumsum(self._counts) - self._counts
        self._corner = _ROUNDED_BELOW * (self._truth + np.repeat(0.01 / self._counts, self._counts))
        self._measured = None
        if examples[0].probes is not None:
            self._measured = Probed.joined([_measured(example) for example in examples])

    def linear_parts(self, products: Sequence[np.ndarray]) -> np.ndarray:
        """From each example's (..., vectors, nodes) products to the fields of `Predicted`, end to end."""
        by_example = [_parts(*pair) for pair in zip(self._examples, products, strict=True)]
        parts = [part for field in zip(*by_example, strict=True) for part in field]
        return np.concatenate(parts, axis=-1, dtype=np.float64)

    def entries(self, linear: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """The aggregate's rows, end to end."""
        if self._measured is None:
            return linear / self._row_totals(linear)
        return self._calibrated(linear, coefficients).entries

    def from_others(self, entries: np.ndarray) -> np.ndarray:
        """The entries without those of a node on itself."""
        is_self = [example.nodes[:, None] == np.arange(example.size) for example in self._examples]
        return np.where(np.concatenate([part.ravel() for part in is_self]), 0, entries)

    def __call__(self, linear: np.ndarray, coefficients: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The loss, and its gradients by both arguments."""
        if self._measured is None:
            entries = self.entries(linear, coefficients)
            loss, by_entries = self._distance(entries)
            mean = np.repeat(np.add.reduceat(by_entries * entries, self._starts), self._counts)
            return loss, (by_entries - mean) / self._row_totals(linear), np.zeros_like(coefficients)
        calibrated = self._calibrated(linear, coefficients)
        loss, by_entries = self._distance(calibrated.entries)
        by_predicted, by_coefficients = calibrated.gradients(by_entries)
        return loss, np.concatenate(by_predicted), by_coefficients

    def _calibrated(self, linear: np.ndarray, coefficients: np.ndarray) -> Calibrated:
        assert self._measured is not None
        rows, cells = len(self._counts), len(self._measured.log_by_key)
        bounds = np.cumsum([len(self._truth), rows, rows, cells])
        return Calibrated(Predicted(*np.split(linear, bounds)), self._measured, coefficients)

    def _row_totals(self, entries: np.ndarray) -> np.ndarray:
        return np.repeat(np.add.reduceat(entries, self._starts), self._counts)

    def _distance(self, entries: np.ndarray) -> tuple[float, np.ndarray]:
        errors, halves = entries - self._truth, 2 * len(self._counts)
        sizes = np.sqrt(errors**2 + self._corner**2)
        return sizes.sum() / halves, errors / sizes / halves


def solve(examples: Sequence[Example], channel_counts: Sequence[int]) -> tuple[list[np.ndarray], np.ndarray]:
    """The weights of each layer's channels, and the coefficients of the calibration."""
    objective, coefficients = Objective(examples), FIRST_COEFFICIENTS
    logits = [first_logits(count) for count in channel_counts]
    weights = [softmax(layer) for layer in logits]
    for _ in range(_SWEEPS):
        for number, basis in _turns(examples, objective, weights):
            logits[number], coefficients = _improve(objective, basis, logits[number], coefficients)
            weights[number] = softmax(logits[number])
    return weights, coefficients


def first_logits(channels: int) -> np.ndarray:
    """Half of the weight is on the residual, as in rollout."""
    return np.log([channels - 1, *[1] * (channels - 1)])


def flows(
    examples: Sequence[Example], weights: Sequence[np.ndarray], coefficients: np.ndarray
) -> list[np.ndarray]:
    """Of all that the rows owe to other nodes, the share that passes each channel of each layer."""
    objective, shares = Objective(examples), {}
    for number, basis in _turns(examples, objective, weights):
        linear = weights[number] @ basis
        owed = objective.from_others(objective.entries(linear, coefficients))
        product = linear[: len(owed)]
        gains = np.divide(owed, product, out=np.zeros_like(owed), where=product > 0)
        shares[number] = weights[number] * (basis[:, : len(owed)] @ gains) / (owed.sum() or np.nan)
    return [shares[number] for number in range(len(weights))]


def _turns(
    examples: Sequence[Example], objective: Objective, weights: Sequence[np.ndarray]
) -> Iterator[tuple[int, np.ndarray]]:
    """From the last layer down: its number, and each channel's linear parts. `weights` may change between."""
    vectors = [example.first_vectors() for example in examples]
    for number in reversed(range(len(weights))):
        by_channel = [
            each.layers[number].each_from(some) for each, some in zip(examples, vectors, strict=True)
        ]
        products = [
            each.through(some, weights[:number]) for each, some in zip(examples, by_channel, strict=True)
        ]
        yield number, objective.linear_parts(products)
        vectors = [np.tensordot(weights[number], some, axes=1) for some in by_channel]


def _improve(
    objective: Objective, basis: np.ndarray, logits: np.ndarray, coefficients: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    count = len(logits)
    anchor = np.concatenate([first_logits(count), FIRST_COEFFICIENTS])
    pull = np.repeat([_PULL_ON_WEIGHTS, _PULL_ON_COEFFICIENTS], [count, len(coefficients)])
    # A logit moves the loss less than a coefficient does, so it takes longer steps, within wider bounds.
    scale = np.repeat([4.0, 1.0], [count, len(coefficients)])

    def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        shift = scaled * scale
        weights = softmax((anchor + shift)[:count])
        value, by_linear, by_coefficients = objective(weights @ basis, (anchor + shift)[count:])
        by_weights = basis @ by_linear
        gradient = np.concatenate([weights * (by_weights - by_weights @ weights), by_coefficients])
        return value + pull @ shift**2, (gradient + 2 * pull * shift) * scale

    start = (np.concatenate([logits, coefficients]) - anchor) / scale
    options = {"maxiter": _STEPS_A_TURN, "ftol": 1e-6}
    found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=[(-3, 3)] * len(start), options=options)
    best = anchor + found.x * scale
    return best[:count], best[count:]


def _measured(example: Example) -> Probed:
    assert example.probes is not None
    rows, size = example.influence.shape
    return Probed.of(example.probes, example.nodes, np.full(rows, size), np.tile(np.arange(size), rows))


def _parts(example: Example, product: np.ndarray) -> list[np.ndarray]:
    count = len(example.nodes)
    rows, leading = product[..., :count, :], product.shape[:-2]
    if example.probes is None:
        return [rows.reshape(*leading, -1)]
    is_self = example.nodes[:, None] == np.arange(example.size)
    parts = [rows, rows[..., is_self], np.where(is_self, 0, rows).sum(axis=-1)]
    parts += example.probes.between_nodes(product[..., count:, :])
    return [part.reshape(*leading, -1) for part in parts]
