"""Full-batch training for node classification. The last epoch is kept, as in the Attention Graphs paper."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F

from attngraph_store.records.input_graph import side_by_side

from ..config import Config
from ..datasets.dataset import PARTS, Dataset
from ..models.large_sat import LargeSatModel
from ..models.paper import PaperModel
from ..models.scopes import Described, Scope
from ..seeding import seeded
from .epochs import Checkpoint, Fitted, TrainedModel, as_arrays, copy_weights, fit, require_finite

_LARGEST_ON_ONE_THREAD = 400

Model = PaperModel | LargeSatModel


def build_model(config: Config, dataset: Dataset, device: str = "cpu") -> Model:
    graph = replace(dataset.graph, direction=config.direction)
    kind = LargeSatModel if config.variant in ("sat", "gnn") else PaperModel
    return kind(config, dataset, graph, torch.device(device))


def train(
    config: Config, dataset: Dataset, device: str = "cpu", checkpoint: Checkpoint | None = None
) -> TrainedModel:
    split = dataset.split(config.seed)
    with seeded(config.seed, device), threads_for(dataset):
        model = build_model(config, dataset, device)
        fitted = _fit(model, torch.tensor(dataset.labels, dtype=torch.long, device=device), split, checkpoint)

    def predict(trace: list[Described] | None = None) -> np.ndarray:
        return _predict(model, model.opening(), model.everyone, trace).cpu().numpy()

    def accuracy(predictions: np.ndarray, part: str) -> float:
        return float((predictions == dataset.labels)[split == part].mean())

    attention: list[Described] = []
    predictions, weights = predict(attention), copy_weights(model)
    scores = {f"{part}_accuracy": accuracy(predictions, part) for part in PARTS if part in split}
    curve = {"train_loss": fitted.losses}
    if "val" in split:
        model.load_state_dict(fitted.best_weights)
        scores |= {"test_accuracy_best_val": accuracy(predict(), "test"), "best_val_epoch": fitted.best_epoch}
        curve["val_accuracy"] = fitted.scores
    results = {
        "label": dataset.named(dataset.labels),
        "split": split,
        "prediction": dataset.named(predictions),
    }
    graph = replace(
        model.graph, node_data=side_by_side(dataset.node_data, results), edge_data=dataset.edge_data
    )
    return TrainedModel(graph, attention, _inputs(config, dataset), as_arrays(weights), curve, scores)


def _inputs(config: Config, dataset: Dataset) -> dict[str, np.ndarray]:
    features, positions = dataset.features, dataset.positions(*config.encoding)
    return {
        "features/shape": np.array(features.shape),
        "features/indptr": features.indptr,
        "features/indices": features.indices,
        "features/values": features.data,
        **({} if positions is None else {"positional_encoding": positions}),
    }


@contextmanager
def threads_for(dataset: Dataset) -> Iterator[None]:
    """On a small graph threads gain little, and on a busy machine they wait for each other 100 times over."""
    before = torch.get_num_threads()
    torch.set_num_threads(1 if dataset.size <= _LARGEST_ON_ONE_THREAD else before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _fit(model: Model, labels: torch.Tensor, split: np.ndarray, checkpoint: Checkpoint | None) -> Fitted:
    training = model.scope(np.flatnonzero(split == "train"))
    validation = model.scope(np.flatnonzero(split == "val")) if "val" in split else None
    optimiser = torch.optim.Adam(model.parameters(), model.config.learning_rate, fused=True)
    opening: object = None  # an evaluation hands it on to the next step

    def run_epoch(_: int) -> tuple[float, float]:
        nonlocal opening
        logits = model.train()(model.opening() if opening is None else opening, training)
        loss = F.cross_entropy(logits, training.pick(labels))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        opening = model.opening()
        if validation is None:
            return loss.item(), np.nan
        correct = _predict(model, opening, validation) == validation.pick(labels)
        return loss.item(), int(correct.sum()) / len(correct)

    return fit(model, optimiser, run_epoch, checkpoint)


@torch.no_grad()
def _predict(
    model: Model, opening: object, scope: Scope, trace: list[Described] | None = None
) -> torch.Tensor:
    return require_finite(model.eval()(opening, scope, trace), model.config).argmax(dim=1)
