"""Results are files of their own, with named values on edges that may be signed."""

import numpy as np
import pytest
from scipy import sparse

import netsci
from attngraph_store.hdf5.description import describe
from attngraph_store.hdf5.reader import read_results
from attngraph_store.hdf5.writer import write_results
from attngraph_store.matrices.matrix import DenseMatrix, SparseMatrix
from attngraph_store.matrices.samples import by_sample
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.results import EdgeValues, ResultRecord

BOUNDS = np.array([0, 2, 5])
SHORT = np.array([[[1, -2], [0, 3]], [[-1, 2], [4, 0]]], np.float32)
LONG = np.array([[[0, -5, 0], [0, 0, 0], [6, 0, 0]], [[0, 5, 0], [0, 0, -7], [0, 0, 0]]], np.float32)


def effects(**options):
    """The first sample has all its values, and the second only some."""
    rest = [SparseMatrix.from_scipy(sparse.block_diag([0 * SHORT[0], head])) for head in LONG]
    heads = by_sample(BOUNDS, 2, lambda head, _: DenseMatrix(SHORT, head), ["dense", "sparse"], rest)
    values = [EdgeValues("effect", heads, 4, **options), EdgeValues("effect", heads[1:], **options)]
    graph = InputGraph(5, offsets=BOUNDS)
    return ResultRecord("explain", "digest", graph, values, {"gap": -0.5}, {"totals": np.array([-1.5, 2])})


def test_signed_values_come_back_by_name_and_layer(tmp_path):
    write_results(effects(is_signed=True), tmp_path / "results")
    read = read_results(tmp_path / "results")
    assert (read.kind, read.run, read.findings) == ("explain", "digest", {"gap": -0.5})
    assert read.arrays["totals"][...].tolist() == [-1.5, 2]
    expected = [sparse.block_diag(blocks).toarray().tolist() for blocks in zip(SHORT, LONG, strict=True)]
    assert [head.rows(slice(None)).tolist() for head in read.values("effect", 4)] == expected
    assert [head.rows(slice(None)).tolist() for head in read.values("effect")] == expected[1:]


def test_values_that_are_not_signed_must_not_be_negative(tmp_path):
    with pytest.raises(netsci.UsageError, match="negative"):
        write_results(effects(), tmp_path / "results")
    assert not list(tmp_path.iterdir())


def test_results_are_no_run(tmp_path):
    write_results(effects(is_signed=True), tmp_path / "results")
    with pytest.raises(netsci.RunFileError, match="results of explain: give the run beside it"):
        netsci.load(tmp_path / "results")
    assert "results of   explain" in describe(tmp_path / "results", check=True)
