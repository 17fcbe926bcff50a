"""No earlier file is harmed, and no damaged file gives numbers."""

import subprocess
import sys

import h5py
import numpy as np
import pytest
from examples import attention

import netsci
from attngraph_store.atomic import atomic_file
from attngraph_store.errors import AttngraphError, RunFileError
from attngraph_store.matrix import DenseMatrix
from attngraph_store.schema import Layer, Record
from attngraph_store.writer import write_record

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


def test_a_full_disk_is_one_error_and_no_file(tmp_path):
    script = """
import resource, signal, sys, numpy, netsci
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
try:
    netsci.from_arrays([numpy.eye(500)]).save("run.h5")
except netsci.AttngraphError as error:
    sys.exit(str(error))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "cannot write run.h5: File too large\n")
    assert not list(tmp_path.iterdir())


def test_a_writer_clears_dead_leftovers_and_spares_a_live_rival(tmp_path):
    path, leftover = tmp_path / "out", tmp_path / ".out.dead.partial"
    leftover.touch()
    with pytest.raises(AttngraphError, match="exists already"), atomic_file(path, overwrite=False) as slow:
        slow.write(b"slow")
        with atomic_file(path, overwrite=False) as quick:
            quick.write(b"quick")
            assert len(list(tmp_path.iterdir())) == 2
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"quick"


def zero_the_weights(file):
    file["layers/0/weights"][...] = 0  # HDF5's own checksum is rewritten with them


def link_to_another_file(file):
    del file["layers/0/weights"]
    file["layers/0/weights"] = h5py.ExternalLink("other.h5", "/weights")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (zero_the_weights, "fails its checksum"),
        (link_to_another_file, "is missing or is a link"),
        (lambda file: file.attrs.modify("version", 2), "format version 2.*upgrade"),
        (lambda file: file.attrs.pop("format"), "not an attngraph run"),
    ],
)
def test_each_kind_of_wrong_file_has_its_message(saved, change, message):
    with h5py.File(saved, "r+") as file:
        change(file)
    with pytest.raises(RunFileError, match=message):
        netsci.load(saved).graph().to_numpy()


def test_a_truncated_file_says_so(saved):
    saved.write_bytes(saved.read_bytes()[:-100])
    with pytest.raises(RunFileError, match="truncated"):
        netsci.load(saved)


def test_a_flipped_bit_gives_the_right_numbers_or_an_error(saved):
    rng, intact, refused = np.random.default_rng(0), saved.read_bytes(), 0
    for number, position in enumerate(rng.integers(len(intact), size=200)):
        damaged = bytearray(intact)
        damaged[position] ^= 1 << rng.integers(8)
        copy = saved.with_name(f"{number}.h5")
        copy.write_bytes(damaged)
        try:
            run = netsci.load(copy)
            np.testing.assert_array_equal(run.graph().to_numpy(), WEIGHTS)
            assert run._record.graph.edges.tolist() == [[*range(23)], [*range(1, 24)]]
        except RunFileError:
            refused += 1
    assert refused > 50
