"""What a picture needs to know of a graph's nodes."""

from typing import cast

import numpy as np

from attngraph_store.matrices.matrix import Induced
from attngraph_store.records.input_graph import InputGraph

from ....core.graph import Graph
from ....core.origin import Origin
from ....core.workspace import Workspace
from ....runs.run import Run


def is_extra(nodes: InputGraph) -> np.ndarray:
    return nodes.node_data.get("extra_token", np.zeros(nodes.size, bool))


def sequences_of(nodes: InputGraph) -> np.ndarray:
    return nodes.node_data.get("sequence", np.full(nodes.size, ""))


def is_text(nodes: InputGraph) -> bool:
    """Whether the nodes are known to be tokens, or have nothing but their order to be drawn by."""
    return "token_id" in nodes.node_data or (nodes.edges is None and "patch_row" not in nodes.node_data)


def whole_run(graph: Graph) -> Run:
    """With all samples and sequences."""
    run = cast(Run, graph.origin.run)
    return run.whole


def numbers_in_sample(graph: Graph, sample: InputGraph) -> np.ndarray:
    """The number of each of the graph's nodes among all of its sample. It may have one sequence, or less."""
    own, numbers = cast(Run, graph.origin.run).input_graph, np.arange(sample.size)
    if own.size < sample.size:
        numbers = np.flatnonzero(sequences_of(sample) == sequences_of(own)[0])
    return numbers if graph.origin.nodes is None else numbers[graph.origin.nodes]


def true_influence(run: Run, sample: int) -> Graph:
    """The rows that `verify` measured, over all the sample's nodes. A pooled readout's is the first."""
    nodes, span = run.input_graph.sample(sample), run.input_graph.sample_nodes(sample)
    weights = run.verification._truth.weights
    if run.samples > 1:
        weights = Induced(weights, np.arange(span.start, span.stop))
    origin = Origin(run, tuple(range(run.layers)), None, is_causal=False)
    return Graph._of(weights, None, nodes, Workspace(run.memory, nodes.size), origin, {})


def measured_rows(run: Run, sample: int) -> np.ndarray:
    """The nodes of a sample whose true influence `verify` measured, numbered within it."""
    nodes, rows = run.input_graph.sample_nodes(sample), run.verification.rows
    return rows[(nodes.start <= rows) & (rows < nodes.stop)] - nodes.start


def has_outputs(run: Run, sample: InputGraph) -> np.ndarray:
    """True for the nodes whose sequence predicts something. A row of influence means nothing for others."""
    predicting = sequences_of(run.input_graph)[run.verification.rows]
    return np.isin(sequences_of(sample), predicting)
