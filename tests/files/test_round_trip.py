import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from attngraph_store.hdf5 import array_writer
from attngraph_store.hdf5.encodings import encodings_of
from attngraph_store.hdf5.reader import read_record
from attngraph_store.hdf5.writer import write_record
from attngraph_store.matrices.matrix import DenseMatrix, SparseMatrix
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.priors import Prior
from attngraph_store.records.schema import Layer, Record
from examples import factored_record


def whole(heads):
    return np.array([head.rows(slice(None)) for head in heads])


@given(
    seed=st.integers(0, 999),
    names=st.lists(st.text(), min_size=1, max_size=12),
    attribute=st.text(min_size=1),
    heads=st.lists(st.tuples(st.integers(1, 3), st.booleans()), min_size=1, max_size=12),
    density=st.sampled_from([0, 0.3, 1]),
    chunk_bytes=st.sampled_from([16, 100, 2**19]),
)
def test_a_record_comes_back_as_it_was_saved(
    tmp_path_factory, seed, names, attribute, heads, density, chunk_bytes
):
    rng, size = np.random.default_rng(seed), len(names)
    weights = [
        rng.random((n, size, size), np.float32) * (rng.random((n, size, size)) < density) for n, _ in heads
    ]
    layers = [
        Layer(
            f"layer {number}",
            [SparseMatrix.from_scipy(w) if is_sparse else DenseMatrix(w[None], 0) for w in weights[number]],
        )
        for number, (_, is_sparse) in enumerate(heads)
    ]
    edges = rng.integers(size, size=(2, int(density * 10)))
    node_data = {"name": np.array(names, dtype=object), f"{attribute}!": rng.random(size) < 0.5}
    graph = InputGraph(size, edges, "both", node_data, {attribute: rng.random(edges.shape[1])})
    path = tmp_path_factory.mktemp("trip") / "run.h5"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(array_writer, "CHUNK_BYTES", chunk_bytes)
        write_record(Record(graph, layers, {"note": attribute}, {"extra": np.arange(3)}), path)

    read = read_record(path)
    assert [layer.name for layer in read.layers] == [layer.name for layer in layers]
    for layer, expected, (_, is_sparse) in zip(read.layers, weights, heads, strict=True):
        assert encodings_of(layer.heads, read.graph) == ["sparse" if is_sparse else "dense"]
        np.testing.assert_array_equal(whole(layer.heads), expected)
        rows = rng.integers(size, size=3)
        np.testing.assert_array_equal(layer.heads[0].rows(rows), expected[0][rows])
    np.testing.assert_array_equal(read.graph.edges, edges)
    np.testing.assert_equal(dict(read.graph.node_data), node_data)
    np.testing.assert_equal(dict(read.graph.edge_data), dict(graph.edge_data))
    assert (read.graph.direction, read.provenance) == ("both", {"note": attribute})
    assert read.arrays["extra"][...].tolist() == [0, 1, 2]


@pytest.mark.parametrize("encoding", ["dense", "sparse", "factored"])
@pytest.mark.parametrize("entries", [1, 100, 10**6])
def test_products_from_either_side_equal_numpy(tmp_path, encoding, entries):
    record = factored_record(30, biased=True)
    expected = record.layers[0].heads[1].rows(slice(None))
    if encoding == "sparse":
        expected *= expected > 0.02
        record = Record(record.graph, [Layer("only", [SparseMatrix.from_scipy(expected)] * 2)])
    write_record(record, tmp_path / "run.h5", keep_factored=encoding == "factored")
    matrix = pickle.loads(pickle.dumps(read_record(tmp_path / "run.h5"))).layers[0].heads[1]
    vectors = np.random.default_rng(0).normal(size=(30, 3))
    assert encodings_of([matrix], record.graph) == [encoding]
    np.testing.assert_allclose(matrix.times(vectors, entries), expected @ vectors, atol=1e-12)
    np.testing.assert_allclose(matrix.left_times(vectors.T, entries), vectors.T @ expected, atol=1e-12)


def test_many_graphs_come_back_one_by_one_with_their_stored_priors(tmp_path):
    blocks = [np.array([[0.5, 0.5], [0.25, 0.75]]), np.eye(3)[::-1]]
    priors = [np.full((2, 2), 0.5), np.tril(np.ones((3, 3))) / [[1], [2], [3]]]
    graph = InputGraph(
        5,
        np.array([[0, 2, 4], [1, 4, 3]]),
        node_data={"name": np.array(list("abcde"))},
        offsets=np.array([0, 2, 5]),
        sample_data={"target": np.array([1.5, 2.5])},
    )
    heads, prior_heads = ([SparseMatrix.from_scipy(sparse.block_diag(parts))] for parts in (blocks, priors))
    write_record(Record(graph, [Layer("l", heads, Prior("stored", heads=prior_heads))]), tmp_path / "run.h5")
    read = read_record(tmp_path / "run.h5")
    second = read.sample(1)
    np.testing.assert_array_equal(whole(second.layers[0].heads), [blocks[1]])
    np.testing.assert_allclose(whole(second.layers[0].prior.heads), [priors[1]], rtol=1e-7)
    assert second.graph.edges.tolist() == [[0, 2], [2, 1]]
    assert second.graph.names.tolist() == ["c", "d", "e"]
    assert read.graph.sample_data["target"].tolist() == [1.5, 2.5]
