"""Full-batch training for node classification."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from attngraph_store.errors import AttngraphError
from attngraph_store.input_graph import InputGraph
from attngraph_store.progress import track

from .config import Config
from .datasets.dataset import Dataset
from .models.paper import PaperModel
from .models.sat import SatModel
from .models.scopes import Described, Scope
from .seeding import seeded

_LARGEST_ON_ONE_THREAD = 400


@dataclass(frozen=True)
class Trained:
    """The model after its last epoch. `attention` and `predictions` come from one and the same pass."""

    graph: InputGraph
    attention: list[Described]
    predictions: np.ndarray
    weights: dict[str, np.ndarray]
    curve: dict[str, np.ndarray]
    scores: dict[str, float]


def build_model(config: Config, dataset: Dataset, device: str = "cpu") -> PaperModel | SatModel:
    graph = InputGraph(dataset.size, dataset.edges, config.direction)
    return (SatModel if config.variant == "sat" else PaperModel)(config, dataset, graph, torch.device(device))


def train(config: Config, dataset: Dataset, device: str = "cpu") -> Trained:
    split = dataset.split(config.seed)
    with seeded(config.seed, device), _threads_for(dataset):
        model = build_model(config, dataset, device)
        curve, best_weights = _fit(
            model, torch.tensor(dataset.labels, dtype=torch.long, device=device), split
        )

    def accuracy(predictions: np.ndarray, part: str) -> float:
        return float((predictions == dataset.labels)[split == part].mean())

    attention: list[Described] = []
    predictions, weights = (
        _predict(model, model.opening(), model.everyone, attention).cpu().numpy(),
        _copy_weights(model),
    )
    scores = {f"{part}_accuracy": accuracy(predictions, part) for part in ("train", "val", "test")}
    model.load_state_dict(best_weights)
    scores["test_accuracy_best_val"] = accuracy(
        _predict(model, model.opening(), model.everyone).cpu().numpy(), "test"
    )
    scores["best_val_epoch"] = int(curve["val_accuracy"].argmax()) + 1 if config.epochs else 0
    arrays = {name: weight.cpu().numpy() for name, weight in weights.items()}
    return Trained(model.graph, attention, predictions, arrays, curve, scores)


@contextmanager
def _threads_for(dataset: Dataset) -> Iterator[None]:
    """On a small graph threads gain little, and on a busy machine they wait for each other 100 times over."""
    before = torch.get_num_threads()
    torch.set_num_threads(1 if dataset.size <= _LARGEST_ON_ONE_THREAD else before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _fit(
    model: PaperModel | SatModel, labels: torch.Tensor, split: np.ndarray
) -> tuple[dict[str, np.ndarray], dict[str, torch.Tensor]]:
    """Returns the curve and the weights of the first epoch with the best validation accuracy."""
    config = model.config
    training, validation = (model.scope(np.flatnonzero(split == part)) for part in ("train", "val"))
    optimiser = torch.optim.Adam(model.parameters(), config.learning_rate, fused=True)
    losses: list[float] = []
    accuracies: list[float] = []
    best_weights, opening = _copy_weights(model), model.opening()
    for epoch in track(range(1, config.epochs + 1), f"training {config.variant}"):
        loss = F.cross_entropy(model.train()(opening, training), training.pick(labels))
        losses.append(loss.item())
        if not math.isfinite(losses[-1]):
            raise _diverged(config, f"the loss is {losses[-1]} at epoch {epoch}")
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        opening = model.opening()
        correct = _predict(model, opening, validation) == validation.pick(labels)
        accuracy = int(correct.sum()) / len(correct)
        if accuracy > max(accuracies, default=-1):
            best_weights = _copy_weights(model)
        accuracies.append(accuracy)
    return {"train_loss": np.array(losses), "val_accuracy": np.array(accuracies)}, best_weights


@torch.no_grad()
def _predict(
    model: PaperModel | SatModel, opening: object, scope: Scope, trace: list[Described] | None = None
) -> torch.Tensor:
    logits = model.eval()(opening, scope, trace)
    if not logits.isfinite().all():
        raise _diverged(model.config, "the model's outputs are not finite")
    return logits.argmax(dim=1)


def _copy_weights(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {name: weight.clone() for name, weight in model.state_dict().items()}


def _diverged(config: Config, sign: str) -> AttngraphError:
    return AttngraphError(f"training diverged ({sign}): try a --learning-rate below {config.learning_rate:g}")
