"""Whether one model gives the same attention graph from seed to seed."""

from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from itertools import combinations
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from attngraph_store.support.errors import UndefinedError, UsageError
from attngraph_store.support.jobs import run_jobs
from attngraph_store.support.progress import track

from ..catalog import AUTO
from ..core.graph import Graph
from ..measures.centrality import in_strength
from ..measures.communities import agreement, communities
from ..measures.sinks import reference_nodes
from ..measuring.choosing import shared_aggregate
from ..measuring.row import Row
from ..runs.run import listed_layers
from ..runs.study import NO_SEED, OnError, RunSource, find_runs, group_seeds, report_failure, warn_of_parts
from .distance import distances, normalised_rows
from .groups import Group, group_names, require_one_graph

_TOP, _TIE = 5, 1e-5
MEANINGS = {
    "reference_nodes": "their mean number",
    "reference_overlap": "Jaccard overlap of two seeds' reference nodes",
    "reference_overlap_chance": "the same for random sets of those sizes",
    "top5_overlap": "the same for the five nodes of highest in-strength",
    "top5_overlap_chance": "its chance level",
    "top5_overlap_prior": "that of the seeds' priors",
    "community_ari": "agreement of two seeds' communities (0 = chance)",
    "community_ari_ceiling": "that of two Leiden searches on one run",
    "community_ari_prior": "that of the seeds' priors",
    "graph_distance": "share of a node's attention that two seeds place differently",
    "prior_distance": "the same between a run and its prior",
}


def stability(
    runs: RunSource | Iterable[RunSource],
    *,
    as_seeds: bool = False,
    layer: int | Iterable[int] | None = None,
    aggregate: str = AUTO,
    sample: int | None = None,
    memory: float | str | None = None,
    executor: Executor | None = None,
    on_error: OnError = None,
) -> pd.DataFrame:
    """One row for each configuration: how alike its seeds' reference nodes, communities and graphs are.

    Args:
        runs: Run files, folders of them, or open runs.
        as_seeds: Take the runs of one folder and shape that state no seed as the seeds of one model.
        layer: One layer, or several in rising order. By default, all.
        aggregate: How layers are combined, as for `metrics`. All runs get the same.
        sample: Which graph, in runs of many.
        memory: The bound on the memory for one graph. By default, 2 GB.
        executor: Where the configurations are measured. By default, in this process.
        on_error: Called with the name and the error of one that cannot be measured. By default it raises.

    Returns:
        A DataFrame of means over pairs of seeds, each beside its chance level or its prior's.
        `reference_overlap` and `top5_overlap` are Jaccard's, of the reference nodes and of the five of
        highest in-strength. `community_ari` has as its ceiling that of two searches on one run.
        `graph_distance` is that of two seeds, and `prior_distance` that of a run and its prior.
        `consensus_reference_nodes` names the reference nodes of most seeds.
    """
    groups = group_seeds(find_runs(runs), on_error, as_seeds=as_seeds)
    layers = None if layer is None else listed_layers(layer)
    runs_alone = [(handle,) for group in groups for handle in group]
    aggregate = shared_aggregate(runs_alone, aggregate, layer=layers, memory=memory)
    job = partial(_measure, {"layer": layers, "aggregate": aggregate, "sample": sample}, memory)
    results, rows = dict(run_jobs(job, groups, executor, "measuring configurations")), []
    firsts = [group[0].open() for group in groups]
    warn_of_parts(*firsts)
    for name, group in zip(group_names(firsts), groups, strict=True):
        if isinstance(row := results[group], Exception):
            report_failure(name, row, on_error)
        else:
            rows.append({"configuration": name} | row.flat())
    table = pd.DataFrame(rows)
    return table.drop(columns="estimated").astype(dict.fromkeys(MEANINGS, float)) if rows else table


def _measure(choices: dict[str, Any], memory: float | str | None, group: Group) -> Row:
    runs = [handle.open(memory) for handle in group]
    require_one_graph(runs)
    if len({run.sample_data.get("index", np.empty(0)).tobytes() for run in runs}) > 1:
        raise UsageError('these seeds saved different graphs of the set: capture them with `split="all"`')
    references, tops, prior_tops, partitions, prior_partitions = [], [], [], [], []
    ceilings, rows, from_prior, between = [], [], [], []
    for run in track(runs, "measuring seeds"):
        graph = run.graph(**choices)
        tops.append(_top_nodes(graph))
        prior_tops.append(_top_nodes(graph.prior))
        rows.append(normalised_rows(graph))
        with suppress(UndefinedError):
            from_prior.append(distances([rows[-1], normalised_rows(graph.prior)])[0, 1])
            references.append(set(reference_nodes(graph).tolist()))
        with suppress(UndefinedError):
            partitions.append(communities(graph).membership)
            ceilings.append(agreement(communities(graph, seed=1).membership, partitions[-1])[1])
        with suppress(UndefinedError):
            if (found := communities(graph.prior)).count > 1:
                prior_partitions.append(found.membership)
    with suppress(UndefinedError):
        between = distances(rows)[np.triu_indices(len(rows), 1)].tolist()
    identity = runs[0].labels()
    row = Row({name: identity[name] for name in ("name", "dataset", "variant", "layers", "heads", "epoch")})
    if identity["variant"] is None:  # a built-in model's many options are in its configuration's name
        row.labels |= {name: value for name, value in runs[0].settings.items() if value is not None}
    if len(runs) == 1 and identity["seed"] is None:
        row.remarks.append(NO_SEED)
    row.labels |= {"runs": len(runs), "aggregate": choices["aggregate"]}
    values: dict[str, Sequence[float]] = {
        "reference_nodes": [len(nodes) for nodes in references],
        **_overlaps("reference_overlap", references, graph.size),
        **_overlaps("top5_overlap", tops, graph.size),
        "top5_overlap_prior": _overlaps("", prior_tops, graph.size)[""],
        "community_ari": _agreements(partitions),
        "community_ari_ceiling": ceilings,
        "community_ari_prior": _agreements(prior_partitions),
        "graph_distance": between,
        "prior_distance": from_prior,
    }
    for name, each in values.items():
        row.values[name] = fmean(each) if each else None
        if not each:
            row.reasons[name] = "there is one seed" if len(runs) == 1 else "there are none to compare"
    counts = Counter(node for nodes in references for node in sorted(nodes))
    consensus = [node for node, count in counts.most_common() if 2 * count > len(runs) > 1]
    row.values["consensus_reference_nodes"] = ", ".join(graph.node_names[consensus])
    return row


def _top_nodes(graph: Graph) -> set[int]:
    """Less those that tie with the sixth, or two runs would agree by their order of nodes alone."""
    strength = in_strength(graph)
    sixth = np.sort(strength)[::-1][min(_TOP, graph.size - 1)]
    return set(np.flatnonzero(strength > sixth * (1 + _TIE)).tolist())


def _overlaps(name: str, sets: Sequence[set[int]], size: int) -> dict[str, list[float]]:
    """Pairs of empty sets are left out. By chance, the number of shared nodes is hypergeometric."""
    from scipy.stats import hypergeom

    def chance(one: int, other: int) -> float:
        shared = np.arange(min(one, other) + 1)
        return float(hypergeom.pmf(shared, size, one, other) @ (shared / (one + other - shared)))

    pairs = [(one, other) for one, other in combinations(sets, 2) if one | other]
    return {
        name: [len(one & other) / len(one | other) for one, other in pairs],
        f"{name}_chance": [chance(len(one), len(other)) for one, other in pairs],
    }


def _agreements(partitions: Sequence[np.ndarray]) -> list[float]:
    found = []
    for one, other in combinations(partitions, 2):
        with suppress(UndefinedError):
            found.append(agreement(one, other)[1])
    return found
