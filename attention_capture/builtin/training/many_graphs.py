"""Mini-batch training on a set of graphs. The weights with the best validation score are kept."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from attngraph_store.matrices.matrix import split_rows
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.support.errors import UsageError, require_choice
from attngraph_store.support.progress import log, track

from ..batches import Batcher
from ..config import Config
from ..datasets.dataset import PARTS
from ..datasets.ogb_sets import ogb_score
from ..datasets.sets import SetOfGraphs
from ..datasets.subtokens import decoded
from ..models.many_graphs import ManyGraphModel
from ..models.scopes import Described
from ..seeding import seeded
from .epochs import Checkpoint, TrainedModel, as_arrays, fit, require_finite
from .objectives import ERRORS, loss_of, predictions_of, score_of
from .saving import SavedGraphs

PAIRS_SAVED_AT_ONCE = 2**20


class SetTrainer:
    def __init__(self, model: ManyGraphModel, data: SetOfGraphs) -> None:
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
            self.optimiser.param_groups[0]["lr"] = learning_rate_at(step, self.config, len(batches))
            batch = self.batcher.take(samples)
            loss = loss_of(self.data.metric, self.model.train()(batch), batch.targets)
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()
            losses.append(loss.item())
        return float(np.mean(losses)), self.score("val")

    def score(self, part: str) -> float:
        return self.score_of(*self.predict(self.parts[part]))

    def score_of(self, predictions: np.ndarray, targets: np.ndarray, metric: str | None = None) -> float:
        if self.data.evaluator is not None:
            return ogb_score(self.data.evaluator, predictions, targets)
        return score_of(metric or self.data.metric, predictions, targets)

    @torch.no_grad()
    def predict(self, samples: np.ndarray, saved: SavedGraphs | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Predictions and targets, which for names are text. Each batch is added to `saved`."""
        predictions, targets = [], []
        batches = self._batches(samples)
        if saved is not None:
            pairs = np.diff(self.data.offsets) ** 2
            batches = [some[few] for some in batches for few in split_rows(pairs[some], PAIRS_SAVED_AT_ONCE)]
        for some in batches if saved is None else track(batches, "capturing attention"):
            batch = self.batcher.take(some)
            trace: list[Described] | None = None if saved is None else []
            outputs = require_finite(self.model.eval()(batch, trace), self.config)
            predictions.append(predictions_of(self.data.metric, outputs))
            targets.append(batch.targets.numpy(force=True))
            if saved is not None and trace is not None:
                saved.add(batch, self.batcher.node_data(batch), trace)
        if (names := self.data.names) is not None:
            return decoded(np.concatenate(predictions), names.vocabulary), names.texts[samples]
        return np.concatenate(predictions), np.concatenate(targets)

    def _batches(self, samples: np.ndarray) -> list[np.ndarray]:
        """Of nearly equal size, as a last batch of one graph would upset batch norm."""
        return np.array_split(samples, -(-len(samples) // self.config.batch_size))


def learning_rate_at(step: int, config: Config, steps_an_epoch: int = 1) -> float:
    """It rises linearly through the warm-up, then falls as the schedule says. Steps count from 1."""
    warmup = config.warmup or config.warmup_epochs * steps_an_epoch
    if step <= warmup:
        return config.learning_rate * (step / warmup)
    if config.schedule == "cosine":
        decay = (config.cosine_epochs or config.epochs) * steps_an_epoch - warmup
        return config.learning_rate * (1 + math.cos(math.pi * (step - 1 - warmup) / decay)) / 2
    return config.learning_rate * (warmup / step) ** 0.5 if warmup else config.learning_rate


def parse_split(split: str) -> tuple[str, int | None]:
    """The part, and how many of its graphs are wanted if it is written like "test:1000"."""
    part, colon, count = str(split).partition(":")
    require_choice("split", part, (*PARTS, "all"))
    if colon and not (count.isdecimal() and int(count) > 0):
        raise UsageError(f"the split {split!r} needs a number of graphs after its colon, as in {part}:1000")
    return part, int(count) if colon else None


def saved_samples(data: SetOfGraphs, seed: int, split: str) -> np.ndarray:
    """Some of a part's graphs are drawn alike for every seed, so that runs on one split can be compared."""
    part, count = parse_split(split)
    samples = np.flatnonzero((data.split(seed) == part) | (part == "all"))
    return np.sort(np.random.default_rng(0).permutation(samples)[:count])


def train_set(
    config: Config,
    data: SetOfGraphs,
    split: str = "test",
    device: str = "cpu",
    checkpoint: Checkpoint | None = None,
    folder: Path | None = None,
) -> TrainedModel:
    """`split` names the graphs whose attention is kept, in a temporary file in `folder`."""
    with seeded(config.seed, device):
        trainer = SetTrainer(ManyGraphModel(config, data, torch.device(device)), data)
        model, improves = trainer.model, data.metric not in ERRORS
        fitted = fit(model, trainer.optimiser, trainer.run_epoch, checkpoint, higher_is_better=improves)
    model.load_state_dict(fitted.best_weights)
    scores = _scores(trainer) | {"best_val_epoch": fitted.best_epoch}

    samples, saved = saved_samples(data, config.seed, split), SavedGraphs(folder)
    predictions, targets = trainer.predict(samples, saved)
    columns = {"index": samples, "split": data.split(config.seed)[samples], **data.sample_data_of(samples)}
    graph = replace(saved.graph(config.direction), sample_data=columns)
    graph = _with_outcomes(graph, predictions, targets, data.is_node_task)
    arrays = saved.arrays()
    edges = arrays.pop("edges")
    inputs = arrays if data.names is None else {**arrays, "vocabulary": data.names.vocabulary}
    curve = {"train_loss": fitted.losses, f"val_{data.metric}": fitted.scores}
    return TrainedModel(
        graph, saved.attention(), inputs, as_arrays(fitted.best_weights), curve, scores, edges
    )


def _scores(trainer: SetTrainer) -> dict[str, float]:
    data, outcome = trainer.data, trainer.predict(trainer.parts["test"])
    scores = {f"val_{data.metric}": trainer.score("val"), f"test_{data.metric}": trainer.score_of(*outcome)}
    if "accuracy" in data.metric:
        accuracy = trainer.score_of(*outcome, "accuracy")
        scores |= {"test_accuracy": accuracy, "test_accuracy_best_val": accuracy}
    if data.names is not None:
        guess, names = data.names.constant_guess(trainer.parts["train"]), outcome[1]
        scores["test_f1_constant"] = trainer.score_of(np.full(len(names), guess, object), names)
        log.info("always guessing %r has test f1 %.3f", guess, scores["test_f1_constant"])
    return scores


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
