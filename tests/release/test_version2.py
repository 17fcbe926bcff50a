"""Files of format version 2 must open in every later release. Never regenerate them or their values."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest

import netsci
from attngraph_store.hdf5.description import describe

FOLDER = Path(__file__).parent / "version2"
# The start of one row of the last sample, as torch computed it.
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_released_file_opens_whole_and_is_saved_again_as_it_was(name, tmp_path):
    expected = EXPECTED[name]
    netsci.load(FOLDER / name).save(tmp_path / name)
    for path, version in ((FOLDER / name, 2), (tmp_path / name, 3)):
        run, description = netsci.load(path), describe(path, check=True)
        assert f"format version {version}, every byte verified" in description
        assert description.count("\n  warning") == expected["warnings"]
        graph = run.graph(layer=expected["layer"], sample=run.samples - 1)
        np.testing.assert_allclose(graph.to_numpy()[expected["row"], :5], expected["starts with"], atol=1e-6)
        assert graph.origin.is_cross == (name == "cross.h5")


def test_causal_factors_can_be_read_by_the_page_on_the_format():
    with h5py.File(FOLDER / "causal.h5") as file:
        assert json.loads(file["manifest"][...].tobytes())["layers"][0]["causal"] is True
        powers = np.exp(file["layers/0/keys"][0, :4] @ file["layers/0/queries"][0, 3])
    np.testing.assert_allclose(powers / powers.sum(), EXPECTED["causal.h5"]["starts with"][:4], atol=1e-6)
