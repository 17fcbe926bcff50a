"""How near each aggregate and baseline is to the measured rows of true influence."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from attngraph_store.records.schema import Record

from .fitting import Trained
from .influence import normalised
from .samples import POOLED, MeasuredRows, Sample, Samples

CANDIDATES = ("product", "rollout", "mean", "prior", "identity", "fitted", "uniform", "prior_fitted")
_FEWEST_SAMPLES = 4  # with fewer, the rows are the units of the test, as they are of the folds


@dataclass(frozen=True)
class Agreement:
    """The scores of the rows that have a gradient.

    Each table has a column for each candidate, and the rows' samples as its index. `distances` are total
    variations. `correlations` are Spearman's, and NaN where either row is constant.
    """

    distances: pd.DataFrame
    correlations: pd.DataFrame

    def table(self) -> pd.DataFrame:
        means = {"distance": self.distances.mean(), "correlation": self.correlations.mean()}
        return pd.DataFrame(means).reset_index(names="aggregate")

    def attention_p(self) -> float:
        """Of a one-sided, paired t test that the fit is nearer with learned attention than with the prior."""
        from scipy import stats

        gains = (self.distances.prior_fitted - self.distances.fitted).dropna()
        if gains.index.nunique() >= _FEWEST_SAMPLES:  # the rows of one sample err together
            gains = gains.groupby(level=0).mean()
        if not gains.sem() > 0:
            return np.nan
        return float(stats.t.sf(gains.mean() / gains.sem(), len(gains) - 1))


def agreement(samples: Samples, measured: MeasuredRows, fits: Mapping[str, Trained]) -> Agreement:
    """`fits` has "fitted" and "prior_fitted", or nothing."""
    scores, owners = [np.empty((0, len(CANDIDATES), 2))], []
    for sample in samples.each("scoring the aggregates", measured.sample_numbers):
        rows = measured.of(sample)
        queries, influence = measured.queries[rows], measured.influence[rows, : sample.run.size]
        candidates = _from_attention(sample, queries)
        for name, trained in fits.items():
            candidates[name] = _fitted_blind(sample, queries, trained, trained.folds[rows])
        known = influence.any(axis=1)
        scores.append(np.full((known.sum(), len(CANDIDATES), 2), np.nan))
        owners += [sample.number] * known.sum()
        for name, weights in candidates.items():
            scores[-1][:, CANDIDATES.index(name)] = _scores(influence[known], normalised(weights[known]))
    return Agreement(*(pd.DataFrame(part.T, owners, list(CANDIDATES)) for part in np.vstack(scores).T))


def _from_attention(sample: Sample, queries: np.ndarray) -> dict[str, np.ndarray]:
    graphs = {how: sample.aggregate(how) for how in ("product", "rollout", "mean")}
    candidates = {how: sample.rows(graph, queries) for how, graph in graphs.items()}
    candidates["prior"] = sample.rows(graphs["rollout"].prior, queries)
    candidates["uniform"] = (candidates["prior"] > 0).astype(float)
    if (queries != POOLED).all():  # a pooled readout is no node, and has no influence on itself
        candidates["identity"] = (queries[:, None] == np.arange(sample.run.size)).astype(float)
    return candidates


def _fitted_blind(sample: Sample, queries: np.ndarray, trained: Trained, folds: np.ndarray) -> np.ndarray:
    """Each row from a fit that did not see it."""
    rows = np.empty((len(queries), sample.run.size))
    for fold in np.unique(folds):
        fit = trained.blind[fold]
        record = Record(sample.graph, sample.run.stored_layers)
        matrix = fit.matrix(record, sample.nodes, sample.workspace, of_prior=trained.of_prior)
        rows[folds == fold] = sample.matrix_rows(matrix, queries[folds == fold])
    return rows


def _scores(influence: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(rows, 2). The correlation is NaN where either row is constant."""
    from scipy.stats import rankdata

    middle = (influence.shape[1] + 1) / 2
    ranks = rankdata(np.array([influence, weights], np.float32), axis=2) - middle
    spreads = np.linalg.norm(ranks, axis=2).prod(axis=0)
    correlations = np.vecdot(*ranks) / np.where(spreads > 0, spreads, np.nan)
    return np.column_stack([np.maximum(influence - weights, 0).sum(axis=1), correlations])
