"""A built-in model, rebuilt from its run file."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy import sparse, special
from torch import Tensor

from attngraph_store.hdf5.reader import StrPath, read_record
from attngraph_store.records.glossary import Glossary
from attngraph_store.records.node_choice import NodeChoice, chosen_nodes
from attngraph_store.records.reruns import Change, Task
from attngraph_store.records.schema import Record
from attngraph_store.support.errors import AttngraphError, UsageError
from attngraph_store.support.text import counted

from ...devices import apart_from_caller, require_device, without_autocast
from ...replaying.batch import RerunBatch, Taps
from ...replaying.choices import chosen_heads, chosen_keys
from ...replaying.rerun import Rerun
from ..config import Config
from ..datasets.subtokens import PLACES, Names, deciding, decoded
from ..seeding import in_float32, seeded
from ..training.objectives import ERRORS, predictions_of, score_of
from .saved_graph import SavedGraph
from .saved_set import saved_batches, saved_column, set_model

_TIED_LOGITS = 1e-4
_SAME_VALUE = 1e-3  # other batches than in training round differently


@apart_from_caller()
@in_float32()
def rebuild(path: StrPath, *, device: str = "cpu") -> "RebuiltModel":
    """The built-in model of a run, from its file alone, once it is seen to give the saved predictions.

    Args:
        path: A run file that `capture` wrote, of one graph or of a set of graphs.
        device: The torch device that the model runs on.

    Returns:
        The model with its saved graphs, for `netsci.verify`, `netsci.explain` or knock-outs of your own.
    """
    record = read_record(path)
    require_device(device)
    if obstacle := _obstacle(record):
        raise AttngraphError(f"{path} cannot be verified: {obstacle}")
    try:
        kind = _RebuiltNamer if record.provenance.get("metric") == "f1" else RebuiltModel
        rebuilt = kind(record, device)
        wrong = rebuilt._count_unlike_saved()
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        raise AttngraphError(f"the model in {path} cannot be rebuilt from its arrays: {error}") from error
    if wrong:
        which = counted(wrong, "graph" if rebuilt.task.of_samples else "node")
        raise AttngraphError(f"the model rebuilt from {path} does not give the saved predictions for {which}")
    return rebuilt


def _obstacle(record: Record) -> str | None:
    if not any(name.startswith("weights/") for name in record.arrays):
        reason = "it holds no model, as only the runs that capture trains do"
        if "model" in record.provenance:
            reason += ". Verify a whole recording in Python, with recording.replay()"
        return reason
    if not record.layers:
        return "its model has no attention"
    if "gnn_layer" in record.provenance.get("config", {}):
        return "its base GNN is a layer of your own, whose code the file lacks"
    return None


def _saved_config(record: Record) -> Config:
    config = Config(**record.provenance["config"])
    if config.layers != len(record.layers) or config.k > len(record.arrays):
        raise ValueError("the configuration does not fit the weights")
    kind, width = config.encoding
    if kind != "none" and record.arrays["positional_encoding"].shape[1] != width:
        raise ValueError("the configuration does not fit the positional encoding")
    return config


class RebuiltModel(Rerun):
    """A built-in model's predictions under knock-outs, and its gradients. `rebuild` makes one."""

    def __init__(self, record: Record, device: str) -> None:
        self._config, self._metric = _saved_config(record), record.provenance.get("metric", "accuracy")
        self._one_graph: SavedGraph | None = None
        batches: Sequence[RerunBatch]
        model: torch.nn.Module
        with seeded(0):
            if "features/shape" in record.arrays:
                self._one_graph = SavedGraph(record, self._config, device)
                model, batches = self._one_graph.model, [self._one_graph]
                self._class_names = [*map(str, np.asarray(self._one_graph.dataset.class_names).tolist())]
            else:
                model = set_model(record, self._config, device)
                batches = saved_batches(record, model)
        self._class_names = Glossary.of(record.provenance).in_order() or self._class_names
        self._built_in = model.eval().requires_grad_(False)
        for name, weight in model.state_dict().items():
            weight.copy_(torch.as_tensor(record.arrays[f"weights/{name}"][...]).view(weight.shape))

        of_samples = self._one_graph is None and self._metric != "balanced_accuracy"
        self._targets, self._saved, split = self._saved_columns(record, of_samples)
        has_test = bool((split == "test").any())
        self._is_scored = split == "test" if has_test else np.ones(len(split), bool)
        kind: Any = (
            "values" if self._metric in ERRORS else "binary" if self._metric == "rocauc" else "classes"
        )
        metric = None if self._metric == "accuracy" else self._metric
        parts = set(split[self._is_scored])
        super().__init__(
            record, batches, Task(kind, of_samples, metric, parts.pop() if len(parts) == 1 else "")
        )

    def __repr__(self) -> str:
        config, graph = self._config, self._graph
        data = f"{graph.size} nodes" if self._one_graph else counted(graph.samples, "graph")
        return f"<RebuiltModel {config.variant} {config.layers}L{config.heads}H on {data}>"

    def predict(
        self,
        *,
        masked_keys: NodeChoice | None = None,
        kept_pairs: sparse.csr_array | None = None,
        prior: bool = False,
        silenced: Sequence[tuple[int, int]] = (),
    ) -> np.ndarray:
        """The predictions, with parts of the attention knocked out in every layer.

        Args:
            masked_keys: The nodes that no query may see, as indices, a true/false mask or names. In a set of
                graphs, indices count within each graph, and a mask has an entry for every node of the run.
            kept_pairs: A square matrix over all nodes. Query i may see key j only where it is not zero.
            prior: Set the content logits to zero, which leaves the mask and the bias.
            silenced: The (layer, head) pairs whose output is zero.

        Returns:
            The class of each node or graph. In a task of ROC-AUC or regression, the probabilities or values
            as (graphs, tasks). For functions, each one's name as sub-tokens with spaces between them.
        """
        logits = self._logits(masked_keys, kept_pairs, prior, silenced)
        return self._as_saved(self._predictions(logits))

    def influence(self, nodes: NodeChoice) -> np.ndarray:
        """How much each prediction depends on each node's embedded input.

        Args:
            nodes: The nodes whose predictions are differentiated, as indices over the whole run, a true/false
                mask or names. Where a prediction is about a whole graph, any node stands for its graph.

        Returns:
            Entry (i, j) is the norm of the gradient of `nodes[i]`'s top logit by node j of the same graph.
            Rows are padded with zeros to the largest graph, and are not normalised.
        """
        return self.influence_rows(chosen_nodes(nodes, self._graph.names, keep_order=True), seed=0)

    @apart_from_caller()
    def influence_rows(self, nodes: np.ndarray, seed: int) -> np.ndarray:
        return self._one_graph.influence(nodes) if self._one_graph else super().influence_rows(nodes, seed)

    @without_autocast()
    @torch.no_grad()
    def _logits(
        self, masked_keys: Any = None, kept_pairs: Any = None, prior: bool = False, silenced: Any = ()
    ) -> Tensor:
        size = self._graph.size
        if kept_pairs is not None and np.shape(kept_pairs) != (size, size):
            raise UsageError(f"kept_pairs must be a matrix of {size} by {size}, not {np.shape(kept_pairs)}")
        change = Change(
            None if masked_keys is None else chosen_keys(masked_keys, self._graph),
            None if kept_pairs is None else sparse.csr_array(kept_pairs) != 0,
            prior,
            chosen_heads(silenced, self._heads),
        )
        return torch.cat([batch.run(change.within(batch.nodes), Taps()).values for batch in self._batches])

    def _saved_columns(self, record: Record, of_samples: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The target, the saved prediction and the part of the split, for each row of outputs."""
        graph = record.graph
        if of_samples:
            targets, saved = saved_column(record, "target"), saved_column(record, "prediction")
            if self._metric in ("accuracy", "f1"):
                targets, saved = targets[:, 0], saved[:, 0]
            return targets, saved, graph.sample_data["split"]
        if self._one_graph:
            split = graph.node_data["split"]
        else:
            split = np.repeat(graph.sample_data["split"], graph.sample_sizes)
        return graph.node_data["label"], graph.node_data["prediction"], split

    def _as_saved(self, predictions: np.ndarray) -> np.ndarray:
        """In the form that the file holds: classes by their names, and probabilities in place of logits."""
        if self._one_graph:
            return self._one_graph.dataset.named(predictions)
        return special.expit(predictions.astype(np.float64)) if self.task.kind == "binary" else predictions

    def _count_unlike_saved(self) -> int:
        logits = np.concatenate([spooled.read() for spooled in self._unchanged])
        if self.task.kind == "classes":
            near_top = logits >= logits.max(axis=1, keepdims=True) - _TIED_LOGITS
            is_saved = self._saved[:, None] == self._as_saved(np.arange(logits.shape[1]))
            return int(np.count_nonzero(~(near_top & is_saved).any(axis=1)))
        alike = np.isclose(self._as_saved(logits), self._saved, rtol=_SAME_VALUE, atol=_SAME_VALUE)
        return int(np.count_nonzero(~alike.all(axis=1)))

    def _scores(self, predictions: np.ndarray, own_scores: list[float | None]) -> tuple[float, float]:
        predicted, targets = self._as_saved(predictions)[self._is_scored], self._targets[self._is_scored]
        accuracy = float((predicted == targets).mean()) if self.task.kind == "classes" else np.nan
        try:
            return accuracy, score_of(self._metric, predicted, targets) if self.task.metric else np.nan
        except AttngraphError:  # the saved graphs are all of one class
            return accuracy, np.nan


class _RebuiltNamer(RebuiltModel):
    """A model that names each graph. Its accuracy is the share of names that are wholly right."""

    _places = PLACES

    def __init__(self, record: Record, device: str) -> None:
        self._vocabulary = np.array(json.loads(record.arrays["vocabulary"][...].tobytes()), object)
        if record.arrays["weights/predict.2.bias"].shape != (PLACES * len(self._vocabulary),):
            raise ValueError("the vocabulary does not fit the weights")
        super().__init__(record, device)

    def _predictions(self, values: Tensor) -> np.ndarray:
        return decoded(predictions_of("f1", values), self._vocabulary)

    def _compare(self, before: Tensor, after: Tensor) -> np.ndarray:
        """A name's probability is the product over its sub-tokens and its end."""
        first = predictions_of("f1", before)
        is_used = deciding(first, len(self._vocabulary))

        def probability(values: Tensor) -> np.ndarray:
            shares = values.unflatten(1, (PLACES, -1)).softmax(dim=2).numpy()
            return np.take_along_axis(shares, first[..., None], axis=2)[..., 0].prod(axis=1, where=is_used)

        flipped = self._predictions(before) != self._predictions(after)
        moved = (after - before).norm(dim=1).numpy()
        return np.array([flipped, probability(before) - probability(after), moved], np.float64)

    def _count_unlike_saved(self) -> int:
        saved, wrong = Names(self._saved, self._vocabulary).encoded(), 0
        for batch, spooled in zip(self._batches, self._unchanged, strict=True):
            numbers = saved[batch.samples]
            logits = spooled.read().reshape(len(numbers), PLACES, -1)
            lead = logits.max(axis=2) - np.take_along_axis(logits, numbers[..., None], axis=2)[..., 0]
            is_unlike = (lead > _TIED_LOGITS) & deciding(numbers, len(self._vocabulary))
            wrong += int(is_unlike.any(axis=1).sum())
        return wrong
