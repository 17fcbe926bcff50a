"""Files of format version 3 must open in every later release. Never regenerate them or their values."""

import json
from pathlib import Path

import numpy as np
import pytest

import netsci
from attngraph_store.hdf5.description import describe

FOLDER = Path(__file__).parent / "version3"
# The texts' rows are from torch, on each text alone. The graphs' were read with h5py, by the format's page.
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_released_file_opens_whole(name):
    run, expected = netsci.load(FOLDER / name), EXPECTED[name]
    assert "format version 3, every byte verified" in describe(FOLDER / name, check=True)
    labels = netsci.metrics(run, only="self_loops").iloc[0]
    assert dict(labels[list(expected["states"])]) == expected["states"]
    for row in expected["rows"]:
        graph = run.graph(sample=row["sample"], layer=row["layer"], head=row["head"])
        np.testing.assert_allclose(graph.to_numpy()[row["row"], -3:], row["ends with"], atol=1e-6)
        np.testing.assert_allclose(
            graph.prior.to_numpy()[row["row"], -3:], row["its prior ends with"], atol=1e-6
        )


def test_a_released_model_is_rebuilt_and_its_results_are_read():
    from attention_capture import rebuild

    run = netsci.load(FOLDER / "graphs.h5")
    assert run.verification.accuracy == EXPECTED["graphs.h5"]["accuracy"]
    assert "every byte verified" in describe(FOLDER / "graphs.verify", check=True)
    saved = run.graph(sample=0, aggregate="influence").to_numpy()[0]
    norms = rebuild(FOLDER / "graphs.h5").influence([0])[0, : len(saved)]
    np.testing.assert_allclose(norms / norms.sum(), saved, atol=1e-5)
