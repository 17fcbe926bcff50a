"""Files of format version 1 must open in every later release. Never regenerate them or their values."""

import json
from pathlib import Path

import numpy as np
import pytest

import netsci
from attngraph_store.hdf5.description import describe

FOLDER = Path(__file__).parent / "version1"
# Worked out from the files with h5py, NumPy, SciPy and networkx alone, by docs/reference/format.md.
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_released_file_opens_whole(name):
    run, expected = netsci.load(FOLDER / name), EXPECTED[name]
    assert "every byte verified" in describe(FOLDER / name, check=True)
    assert [run.heads, run.samples] == [tuple(expected["heads"]), expected["samples"]]
    graph = run.graph(sample=run.samples - 1)
    assert list(graph.node_names) == expected["names"]
    np.testing.assert_allclose(graph.to_numpy()[1], expected["row 1"], atol=1e-6)
    np.testing.assert_allclose(graph.prior.to_numpy()[1], expected["row 1 of the prior"], atol=1e-6)
    row = netsci.metrics(run, by="sample").iloc[-1]
    assert dict(row[list(expected["report"])]) == pytest.approx(expected["report"], abs=1e-6)


def test_a_released_model_is_rebuilt_and_its_results_are_read():
    from attention_capture import rebuild

    saved = netsci.load(FOLDER / "dense.h5").graph(aggregate="influence").to_numpy()
    norms = rebuild(FOLDER / "dense.h5").influence(np.arange(len(saved)))
    np.testing.assert_allclose(norms / norms.sum(axis=1, keepdims=True), saved, atol=1e-5)
