"""One row for each node of a graph."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from attngraph_store.records.input_graph import side_by_side
from attngraph_store.support.errors import UndefinedError
from attngraph_store.support.progress import log, track

from ..graph import AttentionGraph
from ..measures.centrality import hubs_and_authorities, in_strength, pagerank, reference_nodes, row_entropy
from ..measures.communities import communities
from ..measures.motifs import readout_attention
from ..measures.self_loops import self_loop_mass
from ..run import Run


def node_table(graph: AttentionGraph) -> pd.DataFrame:
    """Each node's index, name, stored attributes and measures. What is undefined is null, with a warning."""
    attributes = node_attributes(graph)
    mass, strength = attributes.pop("self_loop_mass"), attributes.pop("in_strength")
    measures = _defined(
        graph,
        self_loop_mass=lambda: mass,
        self_loop_mass_prior=lambda: self_loop_mass(graph.prior).per_node,
        in_strength=lambda: strength,
        in_strength_prior=lambda: in_strength(graph.prior),
        readout_attention=lambda: readout_attention(graph),
        pagerank=lambda: pagerank(graph),
        pagerank_prior=lambda: pagerank(graph.prior),
        hub=lambda: hubs_and_authorities(graph).hubs,
        authority=lambda: hubs_and_authorities(graph).authorities,
        row_entropy=lambda: row_entropy(graph),
        community=lambda: communities(graph).membership,
    )
    columns = side_by_side(attributes, {"node": np.arange(graph.size)} | measures)
    return pd.DataFrame({"node": columns["node"]} | columns)


def nodes_of_all_samples(run: Run, **options: Any) -> pd.DataFrame:
    """`node_table` for each graph of a run, one below the other. `options` are those of `Run.graph`."""
    samples = track(range(run.samples), "measuring graphs")
    tables = {sample: node_table(run.graph(sample=sample, **options)) for sample in samples}
    return pd.concat(tables, names=["sample"]).reset_index("sample").reset_index(drop=True)


def node_attributes(graph: AttentionGraph) -> dict[str, np.ndarray]:
    """What an exported graph carries on its nodes."""
    measures = _defined(
        graph,
        reference=lambda: np.isin(np.arange(graph.size), reference_nodes(graph)),
        self_loop_mass=lambda: self_loop_mass(graph).per_node,
        in_strength=lambda: in_strength(graph),
    )
    return side_by_side({"name": graph.node_names, **graph._input.node_data}, measures)


def _defined(graph: AttentionGraph, **measures: Callable[[], Any]) -> dict[str, np.ndarray]:
    columns = {}
    for name, measure in measures.items():
        try:
            columns[name] = measure()
        except UndefinedError as reason:
            log.warning("%s is left empty: %s", name, reason)
            columns[name] = np.full(graph.size, np.nan)
    return columns
