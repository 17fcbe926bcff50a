"""Fit the aggregate to the measured rows, and again without each fold of them, to state its error."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from attngraph_store.records.reruns import Probes
from attngraph_store.support.progress import track

from ..runs.results.channels import Channels, channel_names
from ..runs.results.file import table
from ..runs.results.fit import Fit
from ..runs.results.probing import SampleProbes
from .examples import Example, HeldLayer, StreamedLayer
from .samples import MeasuredRows, Sample, Samples
from .solver import flows, solve

_FOLDS = 4
_MOST_ROWS, _MOST_ENTRIES, _LEAST_ROWS = 256, 100_000, 32  # more rows than these hardly improve the fit
_LARGEST_HELD = 512  # nodes


@dataclass(frozen=True)
class Trained:
    """A fitted aggregate, with the fits that left out some rows to state its error.

    `blind[folds[k]]` is a fit that did not see row k. For the rows that no fit saw, that is `fit` itself.

    `channels` has the weight and the flow of each channel of each layer. `of_prior` says that the prior
    stood in every head's place.
    """

    fit: Fit
    channels: pd.DataFrame
    blind: Sequence[Fit]
    folds: np.ndarray
    of_prior: bool

    def for_other_rows(self, count: int) -> "Trained":
        return replace(self, folds=np.full(count, -1))


def train_both(
    samples: Samples, measured: MeasuredRows, probes: Probes | None, order: Sequence[int], seed: int
) -> dict[str, Trained]:
    """The fit, and its baseline: the same fit, on the same rows and folds, with no learned attention."""
    fits = {
        name: train(samples, measured, probes, order, seed, of_prior=of_prior)
        for name, of_prior in (("fitted", False), ("prior_fitted", True))
    }
    return {name: trained for name, trained in fits.items() if trained is not None}


def train(
    samples: Samples,
    measured: MeasuredRows,
    probes: Probes | None,
    order: Sequence[int],
    seed: int,
    *,
    of_prior: bool = False,
) -> Trained | None:
    """None with fewer than two rows, as no error could be stated. `order` is that in which the layers ran."""
    rng, sizes = np.random.default_rng(seed), np.diff(samples.offsets)[measured.samples]
    shuffled = rng.permutation(np.flatnonzero(measured.influence.any(axis=1)))
    affordable = max(_LEAST_ROWS, int(np.searchsorted(np.cumsum(sizes[shuffled]), _MOST_ENTRIES)))
    used = shuffled[: min(affordable, _MOST_ROWS)]
    if len(used) < 2:
        return None
    folds = _folds(measured.samples, used, rng)
    run = samples.run
    names = [channel_names(run.stored_layers[number], run.input_graph) for number in order]
    numbers = np.unique(measured.samples[used]).tolist()
    examples = _examples(samples, measured, probes, order, names, numbers, of_prior)

    def on_rows(wanted: np.ndarray) -> list[Example]:
        return [example.only(wanted[rows]) for example, rows in examples if wanted[rows].any()]

    fits, work = [], "fitting the prior" if of_prior else "fitting the aggregate"
    for left_out in track([*range(folds.max() + 1), None], work):
        seen = on_rows((folds >= 0) & (folds != left_out))
        fits.append(Fit(tuple(order), *solve(seen, [len(layer) for layer in names]), probes))
    fit = fits[-1]
    shares = flows(on_rows(folds >= 0), fit.weights, fit.coefficients)
    channels = [
        (number, name, weight, flow)
        for number, *layer in zip(order, names, fit.weights, shares, strict=True)
        for name, weight, flow in zip(*layer, strict=True)
    ]
    return Trained(fit, table("channels", channels), fits, folds, of_prior)


def _folds(owners: np.ndarray, used: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each row's fold, or -1. Where there are samples enough, a fold holds out whole samples."""
    folds = np.full(len(owners), -1)
    numbers, places = np.unique(owners[used], return_inverse=True)
    turns = rng.permutation(len(numbers))[places] if len(numbers) >= _FOLDS else np.arange(len(used))
    folds[used] = turns % _FOLDS
    return folds


def _examples(
    samples: Samples,
    measured: MeasuredRows,
    probes: Probes | None,
    order: Sequence[int],
    names: Sequence[Sequence[str]],
    numbers: Sequence[int],
    of_prior: bool,
) -> list[tuple[Example, slice]]:
    """For each of these samples, all its measured rows, and their place among those of the run."""
    sizes = np.diff(samples.offsets)[numbers]
    needed = 8 * sum(map(len, names)) * int((sizes**2).sum())
    held = sizes.max() <= _LARGEST_HELD and needed <= samples[numbers[0]].workspace.spare
    kind = HeldLayer if held else StreamedLayer

    def example_of(sample: Sample) -> Example:
        layers, rows, workspace = sample.run.stored_layers, measured.of(sample), sample.workspace
        return Example(
            [
                kind(Channels.of(layers[number], sample.graph, of_prior=of_prior), workspace)
                for number in order
            ],
            None if probes is None else SampleProbes.of(probes, sample.nodes),
            measured.queries[rows],
            measured.influence[rows, : sample.run.size],
        )

    return [(example_of(sample), measured.of(sample)) for sample in samples.each("reading rows", numbers)]
