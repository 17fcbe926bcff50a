"""Mini-batch training on a set of graphs. The weights with the best validation score are kept."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from attngraph_store.matrices.matrix import SparseMatrix
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.support.progress import track

from ..batches import Batcher
from ..config import Config
from ..datasets.dataset import PARTS
from ..datasets.graph_set import GraphSet
from ..models.many_graphs import ManyGraphModel
from ..models.scopes import Described
from ..seeding import seeded
from .epochs import Checkpoint, Trained, as_arrays, fit, require_finite
from .objectives import ERRORS, loss_of, predictions_of, score_of


class SetTrainer:
    def __init__(self, model: ManyGraphModel, data: GraphSet) -> None:
        self.model, self.data, self.config = model, data, model.config
        self.batcher = Batcher(data, self.config, model.device)
        self.parts = {part: np.flatnonzero(data.split(self.config.seed) == part) for part in PARTS}
        self.optimiser = torch.optim.AdamW(
            model.parameters(), self.config.learning_rate, weight_decay=self.config.weight_decay, fused=True
        )

    def run_epoch(self, epoch: int) -> tuple[float, float]:
        shuffled = np.random.default_rng([self.config.seed, epoch]).permutation(self.parts["train"])
        batches, losses = self._batches(shuffled), []
        for step, samples in enumerate(batches, (epoch - 1) * len(batches) + 1):
            self.optimiser.param_groups[0]["lr"] = learning_rate_at(step, self.config)
            batch = self.batcher.take(samples)
            loss = loss_of(self.data.metric, self.model.train()(batch), batch.targets)
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()
            losses.append(loss.item())
        return float(np.mean(losses)), self.score("val")

    def score(self, part: str, metric: str | None = None) -> float:
        return score_of(metric or self.data.metric, *self.predict(self.parts[part]))

    @torch.no_grad()
    def predict(
        self, samples: np.ndarray, traces: list[list[Described]] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Predictions and targets. The attention of each batch is appended to `traces`."""
        predictions, targets = [], []
        batches = self._batches(samples)
        for some in batches if traces is None else track(batches, "capturing attention"):
            batch = self.batcher.take(some)
            trace: list[Described] | None = None if traces is None else []
            outputs = require_finite(self.model.eval()(batch, trace), self.config)
            predictions.append(predictions_of(self.data.metric, outputs))
            targets.append(batch.targets.cpu().numpy())
            if traces is not None and trace is not None:
                traces.append(trace)
        return np.concatenate(predictions), np.concatenate(targets)

    def _batches(self, samples: np.ndarray) -> list[np.ndarray]:
        """Of nearly equal size, as a last batch of one graph would upset batch norm."""
        return np.array_split(samples, -(-len(samples) // self.config.batch_size))


def learning_rate_at(step: int, config: Config) -> float:
    """It rises linearly through the warm-up, then falls as the inverse square root. Steps count from 1."""
    if not config.warmup:
        return config.learning_rate
    return config.learning_rate * min(step / config.warmup, (config.warmup / step) ** 0.5)


def saved_samples(data: GraphSet, seed: int, split: str) -> np.ndarray:
    return np.flatnonzero((data.split(seed) == split) | (split == "all"))


def train_set(
    config: Config,
    data: GraphSet,
    split: str = "test",
    device: str = "cpu",
    checkpoint: Checkpoint | None = None,
) -> Trained:
    """`split` names the graphs whose attention is kept."""
    with seeded(config.seed, device):
        trainer = SetTrainer(ManyGraphModel(config, data, torch.device(device)), data)
        model, improves = trainer.model, data.metric not in ERRORS
        fitted = fit(model, trainer.optimiser, trainer.run_epoch, checkpoint, higher_is_better=improves)
    model.load_state_dict(fitted.best_weights)
    scores = {f"{part}_{data.metric}": trainer.score(part) for part in ("val", "test")}
    if "accuracy" in data.metric:
        scores |= dict.fromkeys(
            ("test_accuracy", "test_accuracy_best_val"), trainer.score("test", "accuracy")
        )
    scores["best_val_epoch"] = fitted.best_epoch

    samples = saved_samples(data, config.seed, split)
    traces: list[list[Described]] = []
    predictions, targets = trainer.predict(samples, traces)
    graph, nodes, edges = trainer.batcher.described(samples)
    graph = replace(graph, sample_data={"index": samples, "split": data.split(config.seed)[samples]})
    inputs = {
        name: values[rows] * (rows >= 0)[:, None].astype(values.dtype)
        for name, values, rows in (
            ("node_features", data.features, nodes),
            ("edge_features", data.edge_features, edges),
            ("positional_encoding", data.positions(*config.encoding), nodes),
        )
        if values is not None
    }
    attention = [_joined(batches) for batches in zip(*traces, strict=True)]
    curve = {"train_loss": fitted.losses, f"val_{data.metric}": fitted.scores}
    graph = _with_outcomes(graph, predictions, targets, data.is_node_task)
    return Trained(graph, attention, inputs, as_arrays(fitted.best_weights), curve, scores)


def _with_outcomes(
    graph: InputGraph, predictions: np.ndarray, targets: np.ndarray, of_nodes: bool
) -> InputGraph:
    if of_nodes:
        return replace(graph, node_data={**graph.node_data, "label": targets, "prediction": predictions})
    columns: dict[str, np.ndarray] = {}
    for name, values in (("target", targets), ("prediction", predictions)):
        tasks = values.reshape(len(values), -1).T
        for task, column in enumerate(tasks):
            columns[f"{name}_{task}" if len(tasks) > 1 else name] = column
    return replace(graph, sample_data={**graph.sample_data, **columns})


def _joined(batches: Any) -> Described:
    """One layer's attention over all batches, block-diagonal."""
    firsts = [heads[0] for heads, _ in batches]
    starts = np.cumsum([0, *(first.size for first in firsts)])
    indices = np.concatenate(
        [first.indices + start for first, start in zip(firsts, starts, strict=False)], dtype=np.int32
    )
    indptr = np.append(0, np.cumsum(np.concatenate([first.row_counts() for first in firsts])))
    values = np.hstack([first.values for first in firsts])
    # The batch with the farthest pair has the hop bias that covers all.
    prior = max((prior for _, prior in batches), key=lambda prior: np.size(prior.hop_bias))
    return [SparseMatrix(indptr, indices, values, head) for head in range(len(values))], prior
