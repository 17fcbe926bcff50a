"""No earlier file is harmed."""

import numpy as np
import pytest

import netsci
from attngraph_store.hdf5.writer import write_record
from attngraph_store.matrices.matrix import DenseMatrix
from attngraph_store.records.schema import Layer, Record
from attngraph_store.support.atomic import atomic_file
from attngraph_store.support.errors import AttngraphError
from examples import attention

WEIGHTS = attention("asymmetric")


@pytest.fixture
def saved(tmp_path):
    netsci.from_arrays([WEIGHTS], adjacency=np.eye(24, k=1)).save(tmp_path / "run.h5")
    return tmp_path / "run.h5"


def test_a_file_is_replaced_only_when_asked(saved):
    reader, other = netsci.load(saved), netsci.from_arrays([np.eye(2)])
    with pytest.raises(AttngraphError, match="exists already"):
        other.save(saved)
    assert netsci.load(saved).size == 24
    other.save(saved, overwrite=True)
    assert netsci.load(saved).size == 2
    np.testing.assert_array_equal(reader.graph().to_numpy(), WEIGHTS)


def test_a_failed_write_leaves_the_earlier_file_and_nothing_else(saved):
    before, graph = saved.read_bytes(), netsci.load(saved)._record.graph
    broken = Record(graph, [Layer("l", [DenseMatrix(np.full((1, 24, 24), np.nan), 0)])])
    with pytest.raises(AttngraphError, match="non-finite"):
        write_record(broken, saved, overwrite=True)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_a_writer_clears_dead_leftovers_and_spares_a_live_rival(tmp_path):
    path, leftover = tmp_path / "out", tmp_path / ".out.dead.partial"
    leftover.touch()
    leftover.with_suffix(".lock").touch()
    with pytest.raises(AttngraphError, match="exists already"), atomic_file(path, overwrite=False) as slow:
        slow.write(b"slow")
        with atomic_file(path, overwrite=False) as quick:
            quick.write(b"quick")
            assert len(list(tmp_path.glob("*.partial"))) == 2
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"quick"
