"""Runs that are repeats of one model, and what to call them."""

from collections.abc import Iterable, Sequence

import numpy as np

from attngraph_store.support.errors import AttngraphError, UsageError

from ..run import MODEL_OPTIONS, Run
from ..study import OnError, RunHandle, group_seeds, report_failure

Group = tuple[RunHandle, ...]


def repeats(handles: Iterable[RunHandle], on_error: OnError = None) -> list[Group]:
    """By configuration. Recorded and imported runs state none, so they group by folder and shape."""
    trained, others = [], dict[object, list[RunHandle]]()
    for handle in handles:
        try:
            run = handle.open()
        except AttngraphError as error:
            report_failure(str(handle), error, on_error)
            continue
        if "config" in run._record.provenance:
            trained.append(handle)
        else:
            others.setdefault((run.path and run.path.parent, run.size, run.heads), []).append(handle)
    return group_seeds(trained, on_error) + [tuple(group) for group in others.values()]


def require_one_graph(runs: Sequence[Run]) -> None:
    first = runs[0]._record
    for run in runs[1:]:
        digest, graph = run._record.provenance.get("data_digest"), run._record.graph
        same_nodes = graph.size == first.graph.size and (graph.names == first.graph.names).all()
        same_edges = same_nodes and _edge_set(graph.edges) == _edge_set(first.graph.edges)
        if not same_edges and (digest is None or digest != first.provenance.get("data_digest")):
            raise UsageError(f"{runs[0].path or runs[0]} and {run.path or run} are not on the same graph")


def _edge_set(edges: np.ndarray | None) -> bytes | None:
    return None if edges is None else np.unique(edges.astype(np.int64), axis=1).tobytes()


def group_names(runs: Sequence[Run]) -> list[str]:
    """For one run of each group: its model, and whatever else tells it from the others."""
    identities = [run._identity() for run in runs]
    for run, identity in zip(runs, identities, strict=True):
        identity["folder"] = run.path and str(run.path.parent)
    names = [
        [
            *filter(None, [i["dataset"], (i["variant"] or "").upper() or i["model"]]),
            f"{i['layers']}L{i['heads']}H",
        ]
        for i in identities
    ]
    for option in (*MODEL_OPTIONS, "direction", "epoch", "folder", "file"):
        alike = [
            [i[option] for other, i in zip(names, identities, strict=True) if other == name] for name in names
        ]
        for name, identity, values in zip(names, identities, alike, strict=True):
            if len(set(values)) > 1 and identity[option] is not None:
                name.append(f"{option}={identity[option]}")
    return [" ".join(name) for name in names]
