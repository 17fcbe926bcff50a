"""How near each aggregate and baseline is to the measured rows of true influence."""

import numpy as np
import pandas as pd

from .measuring import normalised
from .samples import POOLED, MeasuredRows, Sample, Samples
from .training import Trained

CANDIDATES = ("product", "rollout", "mean", "prior", "identity", "fitted", "uniform")


def agreement(samples: Samples, measured: MeasuredRows, trained: Trained | None) -> pd.DataFrame:
    """The means over rows of total variation and of Spearman's correlation, where a row has them."""
    scores: dict[str, list[np.ndarray]] = {name: [] for name in CANDIDATES}
    for sample in samples.each("scoring the aggregates", measured.sample_numbers):
        rows = measured.of(sample)
        queries, influence = measured.queries[rows], measured.influence[rows, : sample.run.size]
        candidates = _from_attention(sample, queries)
        if trained is not None:
            candidates["fitted"] = _fitted_blind(sample, queries, trained, trained.folds[rows])
        known = influence.any(axis=1)
        for name, weights in candidates.items():
            scores[name].append(_scores(influence[known], normalised(weights[known])))
    means = [pd.DataFrame(np.vstack([np.empty((0, 2)), *scores[name]])).mean() for name in CANDIDATES]
    distances, correlations = np.transpose(means)
    return pd.DataFrame({"aggregate": CANDIDATES, "distance": distances, "correlation": correlations})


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
        matrix = trained.blind[fold].matrix(sample.run._record, sample.nodes, sample.workspace)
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
