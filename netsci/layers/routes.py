"""How one node reaches another: the heaviest paths through the layers."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, cast

import numpy as np
import pandas as pd

from attngraph_store.matrices.matrix import Matrix, densify
from attngraph_store.records.node_choice import chosen_nodes
from attngraph_store.support.errors import UsageError, require_choice, require_count
from attngraph_store.support.progress import log

from ..core.blocks import values_of, with_values
from ..measures.ties import TIE
from ..runs.run import Run, RunSource, as_run
from .signed_routes import strongest_routes
from .steps import fitted_steps, rollout_steps

_WITH_ROUTES = ("rollout", "fitted", "effect")
COLUMNS = ("nodes", "names", "layers", "heads", "share", "share_prior", "weight", "weight_prior", "tied")
Path = tuple[int, ...]


def routes(
    run: RunSource,
    query: int | str,
    key: int | str,
    count: int = 5,
    sample: int | None = None,
    *,
    layer: int | Iterable[int] | None = None,
    aggregate: str = "rollout",
    residual: float = 0.5,
) -> pd.DataFrame:
    """The heaviest paths by which `key` at the input reaches `query` after the last layer.

    The rollout's entry is a sum over paths, each of which takes one step a layer. The search is exact.

    Args:
        run: The run, or its file.
        query: The node that attends, by index, by name or by its text as a token.
        key: The node that is attended to.
        count: How many paths.
        sample: Which graph, in a run of many.
        layer: One layer, or several of one chain in rising order. By default, all.
        aggregate: "rollout", or on a verified run "fitted", whose layers weigh their heads as `verify` found.
            On an explained run, "effect" follows the edges with the largest effects.
        residual: The weight of the identity in rollout.

    Returns:
        A row for each path, heaviest first, and none if no path leads there. `nodes` runs from the query down
        to the key, as do their `names`, in which tokens read as text. For each step, `layers` has its layer,
        and `heads` what adds most to it: a head, "residual", or in the fitted aggregate "other", for the
        prior and message passing. `share` is the path's part of the aggregate's entry, and `weight` that much
        of the entry. `share_prior` and `weight_prior` are the same path's under the prior. A path is `tied`
        if one that is left out weighs as much. Which of those are listed is a seeded draw.

        With "effect", only the steps through heads are listed, each with its signed effect in `effects`. A
        route's `sign` is "helps" or "hurts" if all its steps do, and else "mixed". Its `weight` is that of
        its steps in series: 1 over the sum of `1 / |effect|`. It has no share, prior or tie.

    >>> from netsci import from_arrays
    >>> run = from_arrays([[[1, 0, 0], [1, 0, 0], [0, 0, 1]], [[1, 0, 0], [0, 1, 0], [0, 1, 0]]])
    >>> routes(run, 2, 0)[["nodes", "heads", "share", "weight"]].values.tolist()
    [[(2, 1, 0), (0, 0), 1.0, 0.25]]
    """
    run = as_run(run)
    count = require_count("the count of routes", count)
    require_choice("aggregate for routes", aggregate, _WITH_ROUTES)
    graph = run.graph(layer=layer, sample=sample, aggregate=aggregate, residual=residual)
    names, entries = graph.node_names, graph.storage.block_entries
    texts = np.array([text.strip() or text for text in graph.node_data.get("text", names)], object)
    query, key = one_node("query", query, names, texts), one_node("key", key, names, texts)
    alone, numbers = cast(Run, graph.origin.run), graph.origin.layers
    if aggregate == "effect":
        return strongest_routes(alone, numbers, query, key, count, texts)
    steps = fitted_steps(alone, numbers) if aggregate == "fitted" else rollout_steps(alone, numbers, residual)
    matrices, priors = [step.matrix for step in steps], [step.prior for step in steps]
    heaviest, total = _from_key(matrices, query, key, entries)
    paths = _heaviest_paths(matrices, heaviest, query, count + 1)
    left_out = _weight(matrices, paths.pop()) if len(paths) > count else 0
    # The fitted aggregate scales each entry of its layers' product, and so all of the entry's paths alike.
    entry = densify(graph.rows([query]))[0, key] if aggregate == "fitted" else total
    if not paths or not entry:
        log.warning("no path leads from key %d to query %d", key, query)
        return pd.DataFrame(columns=COLUMNS).astype(dict.fromkeys(COLUMNS[4:], float) | {"tied": bool})
    prior_total = _from_key(priors, query, key, entries)[1]

    def row(path: Path) -> dict[str, Any]:
        weight, prior = _weight(matrices, path), _weight(priors, path)
        share = weight / total
        return {
            "nodes": path,
            "names": tuple(texts[list(path)].tolist()),
            "layers": tuple(step.layer for step in steps[::-1]),
            "heads": tuple(
                step.carrier(*pair) for step, pair in zip(steps[::-1], pairwise(path), strict=True)
            ),
            "share": share,
            "share_prior": prior / prior_total if prior_total else np.nan,
            "weight": share * entry,
            "weight_prior": prior,
            "tied": left_out >= weight * (1 - TIE),
        }

    return pd.DataFrame(map(row, paths)).sort_values(
        "share", ascending=False, kind="stable", ignore_index=True
    )


def one_node(what: str, node: int | str, names: np.ndarray, texts: np.ndarray) -> int:
    is_text = isinstance(node, str) and node in texts
    found = chosen_nodes(node, texts if is_text else names)
    if len(found) != 1:
        places = f": give one of the indices {', '.join(map(str, found[:10]))}" if len(found) else ""
        raise UsageError(f"the {what} must be one node, and {node!r} is not{places}")
    return int(found[0])


def _row(matrix: Matrix, node: int) -> np.ndarray:
    return matrix.rows(slice(node, node + 1))[0].astype(np.float64)


def _from_key(layers: Sequence[Matrix], query: int, key: int, entries: int) -> tuple[list[np.ndarray], float]:
    """For each layer's input, the heaviest path from each node down to the key; and the sum over all paths
    from the query."""
    sums = (np.arange(layers[0].size) == key).astype(np.float64)
    heaviest = [sums]
    for layer in layers[:-1]:
        largest, summed = [], []
        for _, block in layer.blocks(entries):
            below = heaviest[-1]
            if isinstance(block, np.ndarray):
                largest.append((block * below).max(axis=1))
            else:
                onward = with_values(block, values_of(block) * below[block.indices])
                largest.append(densify(onward.max(axis=1)))
            summed.append(block @ sums)
        heaviest.append(np.concatenate(largest))
        sums = np.concatenate(summed)
    return heaviest, float(_row(layers[-1], query) @ sums)


def _heaviest_paths(
    layers: Sequence[Matrix], heaviest: Sequence[np.ndarray], query: int, count: int
) -> list[Path]:
    """Only the `count` beginnings with the heaviest endings can begin one of the `count` heaviest paths."""
    beginnings: list[tuple[Path, float]] = [((query,), 1.0)]
    rng = np.random.default_rng(0)
    for layer, below in zip(layers[::-1], heaviest[::-1], strict=True):
        longer = []
        for path, weight in beginnings:
            weights = weight * _row(layer, path[-1])
            endings = weights * below
            lots = rng.random(len(endings))  # or ties would always go to the first nodes
            for node in np.lexsort((lots, -endings))[:count].tolist():
                if endings[node] > 0:
                    longer.append((-endings[node], lots[node], (*path, node), weights[node]))
        beginnings = [(path, weight) for *_, path, weight in sorted(longer)[:count]]
    return [path for path, _ in beginnings]


def _weight(layers: Sequence[Matrix], path: Path) -> float:
    steps = zip(layers[::-1], pairwise(path), strict=True)
    return float(np.prod([_row(layer, query)[key] for layer, (query, key) in steps]))
