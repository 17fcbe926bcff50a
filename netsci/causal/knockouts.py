"""Knock parts of the attention out, and see what becomes of the predictions."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from attngraph_store.records.reruns import Change, Impact, Rerunnable
from attngraph_store.support.errors import UndefinedError
from attngraph_store.support.progress import track
from attngraph_store.support.text import counted

from ..core.graph import Graph
from ..measures.input_graph import on_input_nodes
from ..measures.recovery import quasi_adjacency_blocks, structure_recovery
from ..measures.sinks import reference_nodes
from ..runs.results.file import table
from .chance import p_value, random_draws
from .samples import Sample, Samples

MOST_HEADS, _LEADING_HEADS = 24, 8


@dataclass(frozen=True)
class Knockout:
    knockout: str
    what: str
    accuracy: float
    score: float
    flipped: float
    moved: float
    p: float = np.nan

    @classmethod
    def of(cls, name: str, what: str, outcomes: Sequence[Impact]) -> "Knockout":
        """The mean of some outcomes."""
        values = [
            (each.accuracy, each.score, pd.Series(each.flipped).mean(), pd.Series(each.moved).mean())
            for each in outcomes
        ]
        return cls(name, what, *np.mean(values, axis=0).tolist())


def knock_out(
    samples: Samples, model: Rerunnable, unchanged: Impact, heads: Sequence[tuple[int, int]], seed: int
) -> pd.DataFrame:
    """`heads` are those to silence one by one."""
    found = table("knockouts", map(asdict, _knockouts(samples, model, heads, seed)))
    found["accuracy_change"] = (found.accuracy - unchanged.accuracy).round(12)
    found["score_change"] = (found.score - unchanged.score).round(12)
    return found


def all_heads(heads_by_layer: Sequence[int]) -> list[tuple[int, int]]:
    return [(layer, head) for layer, count in enumerate(heads_by_layer) for head in range(count)]


def leading_heads(importance: Sequence[np.ndarray]) -> list[tuple[int, int]]:
    heads = all_heads([len(layer) for layer in importance])
    return [heads[place] for place in np.argsort(-np.concatenate(importance), kind="stable")[:_LEADING_HEADS]]


def _knockouts(
    samples: Samples, model: Rerunnable, heads: Sequence[tuple[int, int]], seed: int
) -> Iterator[Knockout]:
    def once(name: str, what: str, change: Change) -> Knockout:
        return Knockout.of(name, what, [model.outcome(change)])

    run, rng = samples.run, np.random.default_rng(seed)
    overall, anywhere, pairs = np.zeros(run.size, bool), np.zeros(run.size, bool), []
    for sample in samples.each("finding reference nodes"):
        graph = sample.aggregate(samples.default_aggregate)
        overall[sample.nodes] = anywhere[sample.nodes] = _references(sample, graph)
        for layer in range(run.layers):
            anywhere[sample.nodes] |= _references(sample, sample.run.graph(layer=layer))
        pairs.append(_quasi_adjacency(sample, graph))
    if overall.any():
        yield from masked_against_random(samples, model, overall, "", rng)
    if anywhere.sum() > overall.sum():
        yield from masked_against_random(samples, model, anywhere, "layer_", rng)
    yield once("prior", "replace attention by its prior", Change(prior=True))
    if any(kept is not None for kept in pairs):
        sizes = np.diff(samples.offsets)
        blocks = [
            np.ones((n, n), bool) if kept is None else kept for n, kept in zip(sizes, pairs, strict=True)
        ]
        kept_pairs = sparse.csr_array(sparse.block_diag(blocks, format="csr"))
        yield once("quasi", "keep only the quasi-adjacency", Change(kept_pairs=kept_pairs))
    for layer, head in track(heads, "silencing heads"):
        yield once("head", f"silence layer {layer}, head {head}", Change(silenced=[(layer, head)]))
    yield once("all_heads", "silence all heads", Change(silenced=all_heads(run.heads)))


def _references(sample: Sample, graph: Graph) -> np.ndarray:
    is_reference = np.zeros(sample.run.size, bool)
    with suppress(UndefinedError):
        is_reference[sample.places(graph)[reference_nodes(graph)]] = True
    return is_reference


def _quasi_adjacency(sample: Sample, graph: Graph) -> sparse.csr_array | None:
    """None where it is not defined. Extra tokens have no edges to recover, and keep all their pairs."""
    if graph.size < sample.run.size:
        return None
    try:
        blocks = quasi_adjacency_blocks(on_input_nodes(graph), structure_recovery(graph))
        pairs = sparse.vstack([edges for _, edges in blocks], format="csr")
    except UndefinedError:
        return None
    is_extra = sample.is_extra_token
    if not is_extra.any():
        return pairs
    places = sparse.eye_array(graph.size, format="csr")[~is_extra]
    from_extra = sparse.csr_array(is_extra[:, None]) @ sparse.csr_array(np.ones((1, graph.size)))
    return sparse.csr_array(places.T @ pairs @ places + from_extra + from_extra.T) != 0


def masked_against_random(
    samples: Samples, model: Rerunnable, references: np.ndarray, prefix: str, rng: np.random.Generator
) -> Iterator[Knockout]:
    """The reference nodes masked, and then as many random nodes of each sample."""
    draws = [_as_many_at_random(samples, references, rng) for _ in range(random_draws(samples.run.samples))]
    outcomes = [model.outcome(Change(masked)) for masked in track([references, *draws], "masking nodes")]
    effects = np.nan_to_num(
        [each.moved if np.isnan(each.flipped).all() else each.flipped for each in outcomes]
    )
    if not model.task.of_samples:
        effects = np.add.reduceat(effects, samples.offsets[:-1], axis=1)
    what = f"mask the {counted(int(references.sum()), 'reference node')}"
    if prefix:
        what += " of any layer"
    if samples.run.samples > 1:
        what += ", in all samples"
    yield replace(Knockout.of(f"{prefix}references", what, outcomes[:1]), p=p_value(effects, rng))
    yield Knockout.of(f"{prefix}random", "mask as many random nodes", outcomes[1:])


def _as_many_at_random(samples: Samples, references: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    drawn = np.zeros_like(references)
    for start, stop in zip(samples.offsets, samples.offsets[1:], strict=False):
        drawn[start:stop] = rng.permutation(references[start:stop])
    return drawn
