"""A factored 2L2H run with random queries and keys, in which a few planted nodes draw attention."""

import sys
from pathlib import Path

import numpy as np

from attngraph_store.hdf5.writer import write_record
from attngraph_store.matrices.factored import FactoredMatrix, HopBias
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.priors import Prior
from attngraph_store.records.schema import Layer, Record

SINKS = (7, 11, 13)
_WIDTH, _DEGREE = 64, 6


def write_synthetic_run(path, nodes, *, biased):
    rng = np.random.default_rng(0)
    pairs = rng.integers(nodes, size=(2, nodes * _DEGREE // 2))
    labels = rng.integers(4, size=nodes)
    graph = InputGraph(nodes, np.hstack([pairs, pairs[::-1]]), node_data={"label": labels})
    table = np.array([0, *(10 / np.arange(1, 100)), -10], np.float32)
    bias, prior = (HopBias(table, graph.hops), Prior("hops", table)) if biased else (None, Prior())
    layers = []
    for number in range(2):
        queries, keys = rng.standard_normal((2, 2, nodes, _WIDTH), np.float32)
        queries /= np.sqrt(_WIDTH)
        queries[..., 0], keys[..., 0] = 1, 0
        keys[:, SINKS, 0] = np.log(nodes)
        heads = [FactoredMatrix(queries, keys, head, bias) for head in range(2)]
        layers.append(Layer(f"layers.{number}", heads, prior))
    write_record(Record(graph, layers), path, overwrite=True)


if __name__ == "__main__":
    write_synthetic_run(Path(sys.argv[1]), int(sys.argv[2]), biased=sys.argv[3] == "dlb")
