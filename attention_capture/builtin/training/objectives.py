"""The loss and the score that each metric stands for."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.stats import rankdata
from torch import Tensor

from attngraph_store.support.errors import AttngraphError

from ..datasets.subtokens import PLACES, f1_of

ERRORS = ("mae", "rmse")  # lower is better


def loss_of(metric: str, outputs: Tensor, targets: Tensor) -> Tensor:
    if metric == "accuracy":
        return F.cross_entropy(outputs, targets)
    if metric == "f1":
        return F.cross_entropy(outputs.unflatten(1, (PLACES, -1)).flatten(0, 1), targets.flatten())
    if metric == "balanced_accuracy":  # every class of the batch weighs the same in all
        counts = torch.bincount(targets, minlength=outputs.shape[1])
        return F.cross_entropy(outputs, targets, weight=1 / counts.clamp_min(1))
    known = ~targets.isnan()
    loss: Any = {"rocauc": F.binary_cross_entropy_with_logits, "mae": F.l1_loss, "rmse": F.mse_loss}[metric]
    return loss(outputs[known], targets[known], reduction="sum") / known.sum().clamp_min(1)


def predictions_of(metric: str, outputs: Tensor) -> np.ndarray:
    """Classes, probabilities, values, or the numbers of sub-tokens as (graphs, places)."""
    if metric == "f1":
        return outputs.unflatten(1, (PLACES, -1)).argmax(dim=2).cpu().numpy()
    if "accuracy" in metric:
        return outputs.argmax(dim=1).cpu().numpy()
    return (outputs.cpu().double().sigmoid() if metric == "rocauc" else outputs.cpu()).numpy()


def score_of(metric: str, predictions: np.ndarray, targets: np.ndarray) -> float:
    """With several tasks, the mean over those that have a score. F1 takes names as text."""
    if metric == "f1":
        return f1_of(predictions, targets)
    if metric == "accuracy":
        return float((predictions == targets).mean())
    if metric == "balanced_accuracy":
        return float(np.mean([(predictions[targets == c] == c).mean() for c in np.unique(targets)]))
    scores = []
    for predicted, true in zip(predictions.T, targets.T, strict=True):
        predicted, true = predicted[~np.isnan(true)], true[~np.isnan(true)]
        if metric == "rocauc" and 0 < true.sum() < len(true):
            scores.append((rankdata(predicted)[true == 1].mean() - (true.sum() + 1) / 2) / (true == 0).sum())
        elif metric in ERRORS and len(true):
            errors = np.abs(predicted - true, dtype=np.float64)
            scores.append(errors.mean() if metric == "mae" else np.sqrt((errors**2).mean()))
    if not scores:
        raise AttngraphError(f"a part of the split has too few known targets to give {metric}")
    return float(np.mean(scores))
