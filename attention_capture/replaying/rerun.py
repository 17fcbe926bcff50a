"""A model that can be run again on its run's samples, batch by batch. `verify` and `explain` take one."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from attngraph_store.records.effects import Question
from attngraph_store.records.reruns import Change, HeadGradients, Impact, Probes, Task
from attngraph_store.records.schema import Record
from attngraph_store.support.errors import UsageError
from attngraph_store.support.progress import track
from attngraph_store.support.text import counted

from ..devices import apart_from_caller
from ..spool import Spool, Spooled
from .batch import BatchWithReadout, Outputs, RerunBatch, Taps
from .choices import chosen_keys
from .effects import GatedModel
from .gradients import Linearised
from .scores import Scored, chosen_target, is_causal_text, scored_by_logits
from .wide_head import computed_together

_CACHED_ENTRIES = 2**19


class Rerun(ABC):
    """The methods of the store's `Rerunnable` and `Explainable`, for any kind of batch."""

    _built_in: nn.Module | None = None  # the module, where the user does not hold it
    _places = 1  # the sets of logits that lie side by side in a row of outputs
    _class_names: Sequence[str] = ()

    def __init__(self, record: Record, batches: Sequence[RerunBatch], task: Task) -> None:
        assert record.source is not None
        self.digest, self.task = record.source.digest, task
        self._graph, self._batches = record.graph, batches
        self._has_output = np.ones(record.graph.size, bool)
        self._heads = [len(layer.heads) for layer in record.layers]
        self._offsets = record.graph.sample_bounds
        self._is_causal = is_causal_text(record)

    @abstractmethod
    def _scores(self, predictions: np.ndarray, own_scores: list[float | None]) -> tuple[float, float]:
        """The accuracy and the task's metric, from `_predictions` and each batch's own score."""

    @property
    def module(self) -> nn.Module:
        """The torch module that runs."""
        assert self._built_in is not None
        return self._built_in

    def run_unchanged(self) -> None:
        """Call it on all samples, for whoever is watching."""
        for batch in self._batches:
            batch.run(Change(), Taps())

    def require_unchanged(self) -> None:
        """Only a model that the user holds can change."""
        return

    @apart_from_caller()
    @torch.no_grad()
    def last_states(self) -> "Rerun | None":
        """The model without its readout, for gradients. None if a sample has no node states before that."""
        batches = cast(Sequence[BatchWithReadout], self._batches)
        states = copy.copy(self)
        states.task = replace(self.task, kind="states", of_samples=False, metric=None)
        states._batches, states._places = [*map(_UpToLastStates, batches)], 1
        states._has_output = np.concatenate([batch.last_states(Taps())[1] for batch in batches])
        return states if np.logical_or.reduceat(states._has_output, self._offsets[:-1]).all() else None

    @apart_from_caller()
    @torch.no_grad()
    def outcome(self, change: Change) -> Impact:
        """Run the model under a change, and compare its outputs with the unchanged ones."""
        comparisons, predictions, own_scores = [], [], []
        for outputs, spooled in zip(self._outputs(change, Taps(scored=True)), self._unchanged, strict=True):
            after, before = outputs.values.float().cpu(), spooled.spool.mapped(spooled)
            for rows in _few_at_a_time(before):
                comparisons.append(self._compare(torch.tensor(before[rows]), after[rows]))
            predictions.append(self._predictions(after))
            own_scores.append(outputs.score)
        flipped, fall, distance = np.where(self._is_output_row, np.hstack(comparisons), np.nan)
        scores = self._scores(np.concatenate(predictions), own_scores)
        return Impact(*scores, flipped, fall, distance / self._mean_length)

    @apart_from_caller()
    @torch.no_grad()
    def outcome_at(self, change: Change, rows: np.ndarray) -> Impact:
        """The same for some rows of outputs, which rise, and without scores."""
        asked, comparisons = [], []
        for batch, spooled in zip(self._batches, self._unchanged, strict=True):
            span = batch.samples if self.task.of_samples else batch.nodes
            if len(own := rows[slice(*rows.searchsorted([span.start, span.stop]))] - span.start):
                asked.append((batch, spooled, own))
        changed = (batch.run(change.within(batch.nodes), Taps()).only(own) for batch, _, own in asked)
        for (_, spooled, own), after in zip(asked, computed_together(changed), strict=True):
            before = torch.tensor(spooled.spool.mapped(spooled)[own])
            comparisons.append(self._compare(before, after.values.float().cpu()))
        flipped, fall, distance = np.hstack(comparisons)
        return Impact(np.nan, np.nan, flipped, fall, distance / self._mean_length)

    def _outputs(self, change: Change, taps: Taps) -> Iterator[Outputs]:
        """Those of each batch."""
        return computed_together(batch.run(change.within(batch.nodes), taps) for batch in self._batches)

    @property
    def _is_output_row(self) -> np.ndarray:
        return np.ones(self._graph.samples, bool) if self.task.of_samples else self._has_output

    @cached_property
    def _mean_length(self) -> float:
        lengths = [torch.from_numpy(spooled.read()).norm(dim=1).numpy() for spooled in self._unchanged]
        return np.concatenate(lengths)[self._is_output_row].mean() or 1

    def likeness_order(self) -> np.ndarray | None:
        """A rank for each row that puts like predictions side by side: by class, then by its lead.

        It is None for states, which predict nothing.
        """
        if self.task.kind == "states":
            return None
        classes, leads = [], []
        for spooled in self._unchanged:
            best = torch.from_numpy(spooled.read()).topk(min(2, spooled.shape[1]), dim=1)
            classes.append(best.indices[:, 0])
            leads.append(best.values[:, 0] - best.values[:, 1:].sum(dim=1))
        return np.lexsort((torch.cat(leads).numpy(), torch.cat(classes).numpy())).argsort()

    def output_nodes(self) -> np.ndarray:
        """True for the nodes that have an output: all but, for instance, an encoder's before a decoder."""
        return self._has_output

    @apart_from_caller()
    def influence_rows(self, nodes: np.ndarray, seed: int) -> np.ndarray:
        """Entry (i, j) is the influence on `nodes[i]` of node j of the same sample, not normalised.

        Rows are padded with zeros to the largest sample. Where a prediction is about a whole sample, any of
        its nodes stands for it.
        """
        samples = np.searchsorted(self._offsets, nodes, side="right") - 1
        norms = np.zeros((len(nodes), np.diff(self._offsets).max()), np.float32)
        rng, steps = np.random.default_rng(seed), []
        for batch in self._batches:
            inside = np.flatnonzero((batch.nodes.start <= nodes) & (nodes < batch.nodes.stop))
            steps += [(batch, inside[turn]) for turn in _one_a_sample(samples[inside])]
        current = None
        for batch, asked in track(steps, "measuring influence"):
            if batch is not current:
                current, linearised = batch, self._linearised(batch)
            if self.task.of_samples:
                rows = samples[asked] - batch.samples.start
            else:
                rows = nodes[asked] - batch.nodes.start
            found = linearised.row_norms(rows, rng)
            for row in asked:
                start, stop = self._offsets[samples[row] : samples[row] + 2] - batch.nodes.start
                norms[row, : stop - start] = found[start:stop]
        return norms

    @apart_from_caller()
    def probe(self, groups: np.ndarray, seed: int) -> Probes:
        """One backward pass for each group of nodes, and for logits one forward pass too."""
        given = np.zeros((groups.max() + 1, len(groups)), np.float32)
        received, has_responses = np.zeros(len(groups), np.float32), True
        rng, current = np.random.default_rng(seed), None
        steps = [(batch, group) for batch in self._batches for group in np.setdiff1d(groups[batch.nodes], -1)]
        for batch, group in track(steps, "probing gradients"):
            if batch is not current:
                current, linearised = batch, self._linearised(batch)
            members = np.flatnonzero(groups[batch.nodes] == group)
            given[group, batch.nodes], gradient = linearised.probe(members, rng)
            if has_responses and (response := linearised.response(gradient, members)) is not None:
                received[batch.nodes.start + members] = response[members]
            else:
                has_responses = False
        return Probes(groups, given, received if has_responses else None)

    @apart_from_caller()
    def head_gradients(self, seed: int) -> HeadGradients:
        """One backward pass, to a gate on each head's output at each node."""
        rng = np.random.default_rng(seed)
        squares = [np.zeros(count) for count in self._heads]
        last = (self.task.layer_order or [-1])[-1]
        is_read = np.zeros(self._graph.size, bool)
        for batch in track(self._batches, "ranking heads"):
            gradients = self._linearised(batch, self._heads).gate_gradients(rng)
            starts = self._offsets[batch.samples] - batch.nodes.start
            for total, gradient in zip(squares, gradients, strict=True):
                total += (np.add.reduceat(gradient, starts, dtype=np.float64) ** 2).sum(axis=0)
            is_read[batch.nodes] = gradients[last].any(axis=1)
        readouts = np.full(self._graph.samples, -1)
        if np.add.reduceat(is_read, self._offsets[:-1], dtype=int).max() == 1:
            nodes = np.flatnonzero(is_read)
            readouts[np.searchsorted(self._offsets, nodes, side="right") - 1] = nodes
        return HeadGradients([np.sqrt(total) for total in squares], readouts)

    @apart_from_caller()
    def gated(self, question: Question) -> GatedModel:
        """The model with a gate on each edge, and the score that is asked about."""
        against = question.against
        if against is not None:
            self._require_counterpart(against)
        scored, name, nodes = self._scored(question)
        closed = question.closed if against is None else against._batches
        return GatedModel(scored, closed, self._heads, self._offsets, name, nodes)

    def _require_counterpart(self, other: object) -> None:
        if not isinstance(other, type(self)):
            raise UsageError(f"`against=` takes the replay of the counterpart, not a {type(other).__name__}")
        own, theirs = np.diff(self._offsets), np.diff(other._offsets)
        if self._heads != other._heads:
            difference = f"{other._heads} heads by layer, and not {self._heads}"
        elif len(own) != len(theirs):
            difference = f"{counted(len(theirs), 'sample')}, and not {len(own)}"
        elif (own != theirs).any():
            sample = int((own != theirs).argmax())
            difference = f"{counted(theirs[sample], 'node')} in sample {sample}, and not {own[sample]}"
        elif [each.samples for each in self._batches] != [each.samples for each in other._batches]:
            difference = "its samples in other batches"
        else:
            return
        raise UsageError(f"the counterpart must have the same shapes as the input, but it has {difference}")

    def _scored(self, question: Question) -> tuple[list[Scored], str, np.ndarray | None]:
        """Each batch with a score from its logits; that score in words; and the nodes, if any were chosen."""
        kind, against = self.task.kind, question.against
        if kind == "states":
            raise UsageError(
                "replay() needs `logits=` for a class to be explained, or else a `score=` of your own"
            )
        if against is not None and against._unchanged_shapes() != self._unchanged_shapes():
            raise UsageError(
                "the counterpart's outputs have other shapes: give its replay() the same `logits=`"
            )
        self.require_unchanged()
        width = self._unchanged[0].shape[1]
        target, name = chosen_target(kind, width, self._places, question.target, self._class_names)
        chosen = None if question.nodes is None else chosen_keys(question.nodes, self._graph)
        is_scored, scored = self._scored_rows(chosen), []
        for batch, spooled in zip(self._batches, self._unchanged, strict=True):
            rows = samples = np.flatnonzero(is_scored[batch.samples if self.task.of_samples else batch.nodes])
            if not self.task.of_samples:
                samples = (
                    self._offsets[batch.samples].searchsorted(batch.nodes.start + rows, side="right") - 1
                )
            scored.append(scored_by_logits(batch, kind, spooled.read(), rows, samples, target, self._places))
        if not self.task.of_samples:
            name += (
                " at the last token"
                if chosen is None and self._is_causal
                else f" at {counted(int(is_scored.sum()), 'node')}"
            )
        return scored, name, chosen

    def _unchanged_shapes(self) -> list[tuple[int, ...]] | None:
        return None if self.task.kind == "states" else [each.shape for each in self._unchanged]

    def _scored_rows(self, chosen: np.ndarray | None) -> np.ndarray:
        """True for each row of outputs that counts."""
        if self.task.of_samples:
            if chosen is not None:
                raise UsageError(
                    "this model's predictions are about whole samples, so `nodes=` chooses nothing"
                )
            return np.ones(self._graph.samples, bool)
        if chosen is not None:
            if not chosen.any() or (chosen & ~self._has_output).any():
                raise UsageError("`nodes=` must choose one or more of the nodes that have a prediction")
            return chosen
        if not self._is_causal:
            return self._has_output
        nodes = np.arange(self._graph.size)
        return np.isin(nodes, np.maximum.reduceat(nodes * self._has_output, self._offsets[:-1]))

    def _compare(self, before: Tensor, after: Tensor) -> np.ndarray:
        """For each row: whether it flips, the probability that its prediction loses, and how far it moves."""
        flipped = fall = torch.full((len(before),), torch.nan)
        if self.task.kind == "classes":
            top = torch.from_numpy(_best_classes(before))[:, None]
            flipped = (torch.from_numpy(_best_classes(after)) != top[:, 0]).float()
            fall = (before.softmax(dim=1).gather(1, top) - after.softmax(dim=1).gather(1, top))[:, 0]
        elif self.task.kind == "binary":
            flipped = ((before > 0) != (after > 0)).float().mean(dim=1)
            fall = (before.abs().sigmoid() - torch.where(before > 0, after, -after).sigmoid()).mean(dim=1)
        return torch.stack([flipped, fall, (after - before).norm(dim=1)]).double().numpy()

    def _linearised(self, batch: RerunBatch, heads_by_layer: Sequence[int] = ()) -> Linearised:
        top = None if self.task.kind == "states" else self._top_columns[batch.nodes.start]
        return Linearised(batch, top, heads_by_layer)

    @cached_property
    def _top_columns(self) -> dict[int, np.ndarray]:
        """By each batch's first node: for each row, the column of the top logit of each of its places."""
        found = {}
        for batch, spooled in zip(self._batches, self._unchanged, strict=True):
            logits = spooled.spool.mapped(spooled).reshape(spooled.shape[0], self._places, -1)
            found[batch.nodes.start] = np.array(logits.argmax(axis=2)) + logits.shape[2] * np.arange(
                self._places
            )
        return found

    def _predictions(self, values: Tensor) -> np.ndarray:
        """Classes, or else the outputs themselves. States are too large to keep, and predict nothing."""
        if self.task.kind == "states":
            return np.empty(0)
        return _best_classes(values) if self.task.kind == "classes" else values.numpy(force=True)

    @cached_property
    def _unchanged(self) -> list[Spooled]:
        """On disk, since a language model has 50,000 logits a token."""
        spool = Spool()
        with torch.no_grad():
            outputs = self._outputs(Change(), Taps(scored=True))
            return [spool.put(each.values.float().numpy(force=True)) for each in outputs]


def module_of(model: nn.Module | Rerun, function: str) -> nn.Module:
    """A torch module itself, or that of a rebuilt model."""
    module = model._built_in if isinstance(model, Rerun) else model
    if not isinstance(module, nn.Module):
        raise UsageError(f"{function} takes a torch module or a rebuilt model, not a {type(model).__name__}")
    return module


class _UpToLastStates:
    """A batch whose outputs are its nodes' last states. It serves for gradients, and takes no change."""

    def __init__(self, batch: BatchWithReadout) -> None:
        self._batch, self.nodes, self.samples = batch, batch.nodes, batch.samples

    def run(self, change: Change, taps: Taps) -> Outputs:
        assert not change.changes_attention
        return Outputs(self._batch.last_states(taps)[0])


def _best_classes(logits: Tensor) -> np.ndarray:
    return logits.float().numpy(force=True).argmax(axis=1)  # far faster than torch's


def _few_at_a_time(values: np.ndarray) -> list[slice]:
    """Rows that fit in the processor's cache together."""
    count = max(1, _CACHED_ENTRIES // values.shape[1])
    return [slice(start, start + count) for start in range(0, len(values), count)]


def _one_a_sample(samples: np.ndarray) -> list[np.ndarray]:
    """The indices of `samples` in groups, none of which has a sample twice.

    One backward pass serves a group. For the samples [0, 0, 1], the groups are [0, 2] and [1].
    """
    order = np.argsort(samples, kind="stable")
    turns = np.arange(len(order)) - np.searchsorted(samples[order], samples[order])
    return [order[turns == turn] for turn in np.unique(turns)]
