"""A recorded model with its recorded inputs, which `netsci.verify` and `netsci.explain` can run again."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from attngraph_store.hdf5.reader import read_record
from attngraph_store.records.effects import Question
from attngraph_store.records.reruns import Change, Task
from attngraph_store.records.schema import Record
from attngraph_store.support.errors import AttngraphError, UsageError
from attngraph_store.support.progress import track
from attngraph_store.support.text import by_reason, counted

from ..devices import FullPrecision, apart_from_caller, is_half, rounds_products
from ..libraries import transformers
from ..sites import Intervention, Site
from .batch import Taps
from .recorded_pass import Reading, RecordedPass
from .rerun import Rerun
from .scores import Scored
from .session import Plan

# Of a row's product with random signs. They allow for the gap between a model's weights and its factors.
_TOLERANCE, _HALF_TOLERANCE = 1e-3, 0.1
_REPEAT_TOLERANCE = 1e-5  # of the largest output
_CHANGED = "the model has changed since replay() checked it: record it again"


class Replay(Rerun):
    """A recorded model, ready to run again on the recorded inputs. `Recording.replay` makes one."""

    @apart_from_caller()
    def __init__(self, reading: Reading, plans: Sequence[Plan], path: Path) -> None:
        _require_usable(reading)
        self._model, self._modes = reading.model, _modes(reading.model)
        record = read_record(path)
        starts = list(accumulate((sum(plan.sizes) for plan in plans), initial=0))
        if (starts[-1], plans[0].heads) != (record.graph.size, tuple(len(x.heads) for x in record.layers)):
            raise AttngraphError(f"{path} no longer holds this recording: save it again")
        self._passes = [RecordedPass(reading, plan, i, starts[i]) for i, plan in enumerate(plans)]
        self._has_score, self._class_names = (
            reading.score is not None,
            transformers.class_names(reading.model),
        )
        self._unverifiable: AttngraphError | None = None
        try:
            self._read_outputs(reading, record, path)
        except AttngraphError as error:
            if reading.score is None or reading.logits is not None or reading.embedding is not None:
                raise
            self._unverifiable = error.with_traceback(None)  # explain needs no more than the score
            order = self._checked_order(record, path, _take_scores)
            super().__init__(record, self._passes, Task("states", metric="score", layer_order=order))
        if unreached := plans[0].unreached:
            warnings.warn(f"knock-outs will not reach {by_reason(unreached)}", stacklevel=4)

    def _checked_order(
        self, record: Record, path: Path, run: Callable[[RecordedPass, Intervention], None]
    ) -> tuple[int, ...]:
        """That in which the layers run, once each pass is seen to give the saved attention."""
        attention = _AttentionCheck(record)
        for batch in track(self._passes, "checking the replay"):
            run(batch, partial(attention.note, batch.nodes.start))
        attention.require_recorded(path)
        return attention.order

    def _read_outputs(self, reading: Reading, record: Record, path: Path) -> None:
        order = self._checked_order(record, path, RecordedPass.trace)
        graph = record.graph
        of_samples = graph.samples < graph.size and all(each.has_one_row_a_sample for each in self._passes)
        for each in self._passes:
            each.of_samples = of_samples
        has_output = np.ones(graph.size, bool)
        if not of_samples:
            has_output = np.concatenate([each.output_nodes for each in self._passes])
        labels = graph.sample_data.get("target") if of_samples else graph.node_data.get("label")
        kind = _kind(reading, self._passes[0].width, labels)
        self._labels, scored = self._usable_labels(record, labels, kind, None if of_samples else has_output)
        metric = None if reading.score is None else "score"
        super().__init__(record, self._passes, Task(kind, of_samples, metric, scored, True, order))
        self._has_output = has_output
        _ = self._unchanged  # now, for `require_unchanged` to compare with
        self._require_separate_samples()

    @property
    def module(self) -> nn.Module:
        return self._model

    def __repr__(self) -> str:
        return f"<Replay of {type(self._model).__name__} on {counted(self._graph.samples, 'sample')}>"

    @apart_from_caller()
    @torch.no_grad()
    def require_unchanged(self) -> None:
        """By its outputs, since torch does not count a write to `.data`, and an adapter is only switched."""
        if self._unverifiable is not None:
            raise self._unverifiable
        if _modes(self._model) == self._modes:  # else a batch norm would learn from the pass
            runs = zip(self._passes, self._unchanged, self._outputs(Change(), Taps()), strict=True)
            if all(_is_repeated(old.spool.mapped(old), new.values, batch) for batch, old, new in runs):
                return
        raise AttngraphError(_CHANGED)

    def _scored(self, question: Question) -> tuple[list[Scored], str, np.ndarray | None]:
        if not self._has_score or question.target is not None or question.nodes is not None:
            return super()._scored(question)
        if _modes(self._model) != self._modes:
            raise AttngraphError(_CHANGED)
        return [_scored_by_user(batch) for batch in track(self._passes, "scoring")], "your score", None

    def _usable_labels(
        self, record: Record, labels: np.ndarray | None, kind: str, has_output: np.ndarray | None
    ) -> tuple[np.ndarray | None, str]:
        """The class of each row of outputs, or -1 if it is not scored, and which part of a split that is.

        `has_output` is None where the rows are samples.
        """
        width, of_samples = self._passes[0].width, has_output is None
        classes = {"classes": width, "binary": 2}.get(kind, 0)
        if labels is None or labels.dtype.kind not in "biuf":
            return None, ""
        is_scored = labels >= 0 if has_output is None else (labels >= 0) & has_output
        if not is_scored.any() or not np.isin(labels[is_scored], np.arange(classes)).all():
            return None, ""
        split = (record.graph.sample_data if of_samples else record.graph.node_data).get("split")
        if split is not None and split.dtype.kind in "OU" and (is_scored & (split == "test")).any():
            return np.where(is_scored & (split == "test"), labels, -1), "test"
        return np.where(is_scored, labels, -1), ""

    def _scores(self, predictions: np.ndarray, own_scores: list[float | None]) -> tuple[float, float]:
        accuracy = score = np.nan
        if self._labels is not None:
            classes = predictions[:, 0] > 0 if self.task.kind == "binary" else predictions
            accuracy = float((classes == self._labels)[self._labels >= 0].mean())
        if self.task.metric is not None:
            sizes = [each.samples.stop - each.samples.start for each in self._passes]
            score = float(np.average(np.array(own_scores, float), weights=sizes))
        return accuracy, score

    def _require_separate_samples(self) -> None:
        """One backward pass is to serve all samples, so no output may depend on another sample's input."""
        batch = next((each for each in self._passes if each.samples.stop - each.samples.start > 1), None)
        linearised = self._linearised(batch or self._passes[0])  # which also sees that gradients arrive
        if batch is None:
            return
        size = int(np.diff(self._offsets)[batch.samples.start])
        rows = np.arange(1 if self.task.of_samples else size)
        lengths = linearised.probe(rows, np.random.default_rng(0))[0]
        if lengths[size:].max() > 1e-4 * lengths[:size].max():
            raise AttngraphError(
                "the outputs of one sample depend on the others in its batch, as under a batch norm without "
                "running statistics, or are in another order: record the samples one at a time"
            )


class _AttentionCheck:
    """Each head's product with one vector of random signs, as replayed, to set against the file's."""

    def __init__(self, record: Record) -> None:
        self._layers, size = record.layers, record.graph.size
        self._signs = np.append(np.random.default_rng(0).choice([-1.0, 1.0], size), 0)
        self._products = [np.zeros((size, len(layer.heads))) for layer in record.layers]
        self._order: dict[int, None] = {}
        self._is_half, self._devices = False, set[torch.device]()

    @property
    def order(self) -> tuple[int, ...]:
        """That in which the layers ran."""
        return tuple(self._order)

    def note(self, first_node: int, site: Site) -> Site:
        self._order[site.layer] = None
        weights, (queries, keys) = site.weights(), site.nodes.ends()
        self._is_half |= is_half(weights)
        self._devices.add(weights.device)
        signs = self._signs[np.where(keys < 0, -1, first_node + keys)].astype(np.float32)
        terms = weights.float() * torch.as_tensor(signs, device=weights.device)
        if terms.ndim == 4:
            terms, queries = terms.sum(dim=3).transpose(1, 2).flatten(0, 1), queries.reshape(-1, 1)
            copies = np.bincount(queries[:, 0] + 1)[queries + 1]  # a token in several lines has their mean
            terms = terms / torch.as_tensor(copies, device=terms.device)
        real, products = queries[:, 0] >= 0, self._products[site.layer][:, site.heads.start : site.heads.stop]
        np.add.at(products, first_node + queries[real, 0], terms.numpy(force=True)[real])
        return site

    def require_recorded(self, path: Path) -> None:
        is_rough = self._is_half or any(map(rounds_products, self._devices))
        signs, tolerance = self._signs[:-1], _HALF_TOLERANCE if is_rough else _TOLERANCE
        for layer, replayed in zip(self._layers, self._products, strict=True):
            recorded = np.column_stack([head.times(signs) for head in layer.heads])
            if not np.allclose(replayed, recorded, rtol=0, atol=tolerance):
                raise AttngraphError(
                    f"the model no longer gives the attention in {path}, first in {layer.name}: it is "
                    "random, or its weights, inputs or precision changed after it was recorded"
                )


@torch.no_grad()
def _take_scores(batch: RecordedPass, watch: Intervention) -> None:
    batch.first_scores = batch.scores(batch.output(watch))


@torch.no_grad()
def _scored_by_user(batch: RecordedPass) -> Scored:
    def of(which: RecordedPass, intervention: Intervention | None) -> Tensor:
        return batch.scores(which.output(intervention))

    scores, before = of(batch, None), batch.first_scores
    assert before is not None
    if not scores.isfinite().all():
        raise UsageError("the score is not a finite number")
    if (scores - before).abs().max() > (
        _TOLERANCE if scores.is_cpu else _HALF_TOLERANCE
    ) * before.abs().max():
        raise AttngraphError(_CHANGED)
    return Scored(batch, of, scores.numpy(force=True).astype(float))


def _require_usable(reading: Reading) -> None:
    if reading.model.training:
        raise UsageError("the model is in train mode, where it is not repeatable: call model.eval() first")
    for name in ("logits", "score"):
        if (function := getattr(reading, name)) is not None and not callable(function):
            raise UsageError(
                f"{name} must be a function of the model's output, not a {type(function).__name__}"
            )
    if reading.embedding is not None and not any(
        reading.embedding is each for each in reading.model.modules()
    ):
        raise UsageError("embedding must be one of the model's modules")


def _kind(reading: Reading, width: int, labels: np.ndarray | None) -> Any:
    """One output could be a logit or a predicted value, and only labels of 0 and 1 can tell."""
    if reading.logits is None:
        return "states"
    if width > 1:
        return "classes"
    are_binary = labels is not None and labels.dtype.kind in "biuf" and np.isin(labels, (0, 1)).all()
    return "binary" if are_binary else "values"


def _modes(model: nn.Module) -> list[bool]:
    return [module.training for module in model.modules()]


def _is_repeated(before: np.ndarray, values: Tensor, batch: RecordedPass) -> bool:
    """An accelerator may sum in another order each time, which shows if the pass rounds anywhere."""
    after = values.float().numpy(force=True)
    if np.array_equal(after, before):
        return True
    scale = np.abs(before).max(where=np.isfinite(before), initial=0)

    def is_within(tolerance: float) -> bool:
        return np.allclose(after, before, rtol=0, atol=scale * tolerance, equal_nan=True)

    if values.is_cpu or is_within(_REPEAT_TOLERANCE):
        return is_within(_REPEAT_TOLERANCE)
    with FullPrecision() as precision:
        batch.run(Change(), Taps())
    is_rough = precision.overruled or precision.met_half or rounds_products(values.device)
    return is_rough and is_within(_HALF_TOLERANCE)
