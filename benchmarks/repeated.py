"""A run's samples many times over: python -m benchmarks.repeated RUN.h5 LARGER.h5 COPIES"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from attngraph_store.hdf5.reader import read_record
from attngraph_store.hdf5.writer import write_record
from attngraph_store.matrices.samples import by_sample
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.schema import Record, heads_of_sample


def repeat(source, target, copies):
    record = read_record(source)
    size, samples = record.graph.size, record.graph.samples
    offsets = np.cumsum([0, *np.tile(record.graph.sample_sizes, copies)])
    node_data = {name: np.tile(column, copies) for name, column in record.graph.node_data.items()}

    def repeated(layer):
        squares = [heads_of_sample(layer.heads, record.graph.sample_bounds, s) for s in range(samples)]
        heads = by_sample(offsets, len(layer.heads), lambda head, sample: squares[sample % samples][head])
        return replace(layer, heads=heads)

    graph = InputGraph(copies * size, node_data=node_data, offsets=offsets)
    write_record(Record(graph, [repeated(layer) for layer in record.layers], record.provenance), target)


if __name__ == "__main__":
    repeat(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
