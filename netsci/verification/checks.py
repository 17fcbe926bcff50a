"""`verify`: knock parts of the attention out, and set the aggregates against true influence."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from attngraph_store.matrices.matrix import densify
from attngraph_store.support.errors import UsageError
from attngraph_store.support.progress import track
from attngraph_store.support.text import counted

from ..core.blocks import reciprocal
from ..core.graph import Graph
from ..measures.recovery import quasi_adjacency_blocks, structure_recovery
from ..measures.sinks import reference_nodes
from ..run import Run
from ..verified.results import on_rows
from ..verified.verification import Verification, save_results

_RANDOM_DRAWS = 19
_ALL_ROWS_UP_TO, _SAMPLED_ROWS = 512, 128


class Model(Protocol):
    """What `attention_capture.rebuild` gives."""

    digest: str

    def predict(
        self,
        *,
        masked_keys: np.ndarray | None = None,
        kept_pairs: sparse.csr_array | None = None,
        prior: bool = False,
        silenced: Sequence[tuple[int, int]] = (),
    ) -> np.ndarray: ...

    def influence(self, nodes: np.ndarray) -> np.ndarray: ...


def verify(
    run: Run, model: Model, *, rows: int | None = None, seed: int = 0, overwrite: bool = False
) -> Verification:
    """Test a run against its model, from `attention_capture.rebuild`, and save the results beside its file.

    Args:
        run: A run that was loaded from its file.
        model: Its model.
        rows: For how many nodes true influence is measured. By default all of up to 512, and 128 of more.
        seed: Of the choice of those nodes, and of the random nodes that are masked.
        overwrite: Replace earlier results.

    Returns:
        The `Verification`, which `run.verification` gives from then on.
    """
    source = run._record.source
    if source is None or source.digest != model.digest:
        raise UsageError("the model was not rebuilt from this run's file")
    if rows is not None and rows < 1:
        raise UsageError(f"rows must be at least 1, not {rows}")
    data, rng = run._record.graph.node_data, np.random.default_rng(seed)
    accuracy = float((data["prediction"] == data["label"])[data["split"] == "test"].mean())
    knockouts = pd.DataFrame(
        _knockouts(run, model, rng), columns=["knockout", "what", "accuracy", "flipped", "p"]
    )
    knockouts.insert(3, "accuracy_change", (knockouts.accuracy - accuracy).round(12))
    count = rows or (run.size if run.size <= _ALL_ROWS_UP_TO else _SAMPLED_ROWS)
    nodes = np.sort(np.random.default_rng(seed).permutation(run.size)[:count])
    influence = _normalised(model.influence(nodes))
    scores = [(name, *_agreement(influence, weights)) for name, weights in _candidates(run, nodes)]
    table = pd.DataFrame(scores, columns=["aggregate", "distance", "correlation"])
    results = Verification(accuracy, knockouts, table, nodes, on_rows(influence.astype(np.float32), nodes))
    save_results(results, source, overwrite=overwrite)
    run._verification = results
    return results


def _knockouts(
    run: Run, model: Model, rng: np.random.Generator
) -> Iterator[tuple[str, str, float, float, float]]:
    data = run._record.graph.node_data

    def outcome(**change: Any) -> tuple[float, float]:
        predictions = model.predict(**change)
        correct = (predictions == data["label"])[data["split"] == "test"]
        return float(correct.mean()), float((predictions != data["prediction"]).mean())

    graph = run.graph()
    overall = np.sort(reference_nodes(graph))
    by_layer = [reference_nodes(run.graph(layer=layer)) for layer in range(run.layers)]
    anywhere = np.unique(np.concatenate([overall, *by_layer]))
    sets = [("", overall, "")]
    if len(anywhere) > len(overall):
        sets.append(("layer_", anywhere, " of any layer"))
    for prefix, nodes, whose in sets:
        if len(nodes):
            others = np.setdiff1d(np.arange(run.size), nodes)
            draws = [rng.permutation(others)[: len(nodes)] for _ in range(_RANDOM_DRAWS)]
            by_chance = [outcome(masked_keys=draw) for draw in track(draws, "masking random nodes")]
            accuracies, flips = np.transpose(by_chance)
            accuracy, flipped = outcome(masked_keys=nodes)
            p = (1 + np.count_nonzero(flips >= flipped)) / (1 + _RANDOM_DRAWS)
            count = counted(len(nodes), "reference node")
            yield f"{prefix}references", f"mask the {count}{whose}", accuracy, flipped, p
            yield f"{prefix}random", "mask as many random nodes", accuracies.mean(), flips.mean(), np.nan
    yield "prior", "replace attention by its prior", *outcome(prior=True), np.nan
    yield "quasi", "keep only the quasi-adjacency", *outcome(kept_pairs=_quasi_adjacency(graph)), np.nan
    heads = [(layer, head) for layer, count in enumerate(run.heads) for head in range(count)]
    for layer, head in track(heads, "silencing heads"):
        yield "head", f"silence layer {layer}, head {head}", *outcome(silenced=[(layer, head)]), np.nan
    yield "all_heads", "silence all heads", *outcome(silenced=heads), np.nan


def _quasi_adjacency(graph: Graph) -> sparse.csr_array:
    blocks = quasi_adjacency_blocks(graph, structure_recovery(graph))
    return sparse.vstack([edges for _, edges in blocks], format="csr")


def _candidates(run: Run, nodes: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    for aggregate in ("product", "rollout", "mean"):
        yield aggregate, densify(run.graph(aggregate=aggregate).rows(nodes))
    yield "prior", densify(run.graph(aggregate="rollout").prior.rows(nodes))
    yield "identity", (nodes[:, None] == np.arange(run.size)).astype(float)


def _normalised(rows: np.ndarray) -> np.ndarray:
    return rows * reciprocal(rows.sum(axis=1, dtype=np.float64))[:, None]


def _agreement(influence: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The means over rows of total variation and of Spearman's correlation, where a row has them."""
    from scipy.stats import rankdata

    known = influence.any(axis=1)
    influence, weights = influence[known], _normalised(weights[known])
    ranks = [
        rankdata(part.astype(np.float32), axis=1) - (part.shape[1] + 1) / 2 for part in (influence, weights)
    ]
    spreads = np.linalg.norm(ranks[0], axis=1) * np.linalg.norm(ranks[1], axis=1)
    correlations = np.vecdot(*ranks)[spreads > 0] / spreads[spreads > 0]
    distances = np.maximum(influence - weights, 0).sum(axis=1)
    return float(pd.Series(distances).mean()), float(pd.Series(correlations).mean())  # NaN if empty
