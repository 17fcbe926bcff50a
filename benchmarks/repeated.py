"""A run's samples many times over: python -m benchmarks.repeated RUN.h5 LARGER.h5 COPIES"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from attngraph_store.hdf5.reader import read_record
from attngraph_store.hdf5.writer import write_record
from attngraph_store.matrices.joined import Piece, join_pieces
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.schema import Record


def repeat(source, target, copies):
    record = read_record(source)
    size = record.graph.size
    offsets = np.cumsum([0, *np.tile(record.graph.sample_sizes, copies)])
    node_data = {name: np.tile(column, copies) for name, column in record.graph.node_data.items()}

    def repeated(layer):
        blocks = [head.block(slice(None)) for head in layer.heads]
        pieces = [
            Piece(
                start + np.arange(size),
                np.diff(blocks[0].indptr),
                lambda start=start: start + blocks[0].indices,
                lambda head: blocks[head].data,
            )
            for start in range(0, copies * size, size)
        ]
        return replace(layer, heads=join_pieces(pieces, copies * size, len(blocks)))

    graph = InputGraph(copies * size, node_data=node_data, offsets=offsets)
    write_record(Record(graph, [repeated(layer) for layer in record.layers], record.provenance), target)


if __name__ == "__main__":
    repeat(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
