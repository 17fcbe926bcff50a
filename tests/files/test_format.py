"""Files read with bare h5py, by docs/reference/format.md alone."""

import hashlib
import json
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
from bare_reader import hop_distances, manifest_of, read_group
from scipy import special

import netsci
from attngraph_store.hdf5.writer import write_record
from examples import factored_record

RELEASED = Path(__file__).parents[1] / "release/version3"


@pytest.fixture(params=["dlb-2L2H", "sl-2L2H", "factored", "texts.h5", "graphs.h5"])
def path(request, study, tmp_path):
    if request.param.endswith(".h5"):  # saved again, so that today's writer is tested
        netsci.load(RELEASED / request.param).save(tmp_path / "run.h5")
    elif request.param == "factored":
        write_record(factored_record(40, biased=True), tmp_path / "run.h5")
    else:
        return study / f"planted-n60-{request.param}-seed0.h5"
    return tmp_path / "run.h5"


def test_bare_h5py_reads_the_same_attention_and_stored_priors(path):
    run = netsci.load(path)
    with h5py.File(path) as file:
        assert (file.attrs["format"], file.attrs["version"]) == (b"attngraph", 3)
        for layer, entry in enumerate(manifest_of(file)["layers"]):
            for sample, heads in enumerate(read_group(file, f"layers/{layer}", entry)):
                ours = [run.graph(layer=layer, head=h, sample=sample).to_numpy() for h in range(len(heads))]
                np.testing.assert_allclose(ours, heads, atol=1e-6)
            if entry["prior"]["kind"] == "stored":
                for sample, heads in enumerate(read_group(file, f"layers/{layer}/prior", entry["prior"])):
                    ours = run.graph(layer=layer, head=0, sample=sample).prior.to_numpy()
                    np.testing.assert_allclose(ours, heads[0], atol=1e-6)


def test_bare_h5py_reads_the_results_of_verify():
    with h5py.File(RELEASED / "graphs.verify") as file, h5py.File(RELEASED / "graphs.h5") as run:
        results, [entry] = manifest_of(file)["results"], manifest_of(file)["edge_values"]
        assert results["run"] == hashlib.sha256(run["manifest"][...]).hexdigest()
        assert (results["kind"], entry["name"], entry["layer"]) == ("verify", "influence", None)
        [influence] = next(read_group(file, entry["group"], entry))
    run = netsci.load(RELEASED / "graphs.h5")
    assert results["findings"]["accuracy"] == run.verification.accuracy
    np.testing.assert_allclose(run.graph(sample=0, aggregate="influence").to_numpy()[0], influence[0])


def test_the_manifest_lists_every_array_with_its_checksums(path):
    with h5py.File(path) as file:
        assert zlib.crc32(file["manifest"][...].tobytes()) == file.attrs["manifest_crc32"]
        names = []
        file.visititems(lambda name, node: names.append(name) if isinstance(node, h5py.Dataset) else None)
        arrays = manifest_of(file)["arrays"]
        assert set(names) == {"manifest", *arrays}
        for name, entry in arrays.items():
            dataset, step = file[name], entry["step"]
            assert (list(dataset.shape), dataset.dtype.str) == (entry["shape"], entry["dtype"])
            assert dataset.fletcher32
            assert dataset.compression is None
            parts = dataset[...] if entry["axis"] else [dataset[...]]
            chunks = [part[start : start + step] for part in parts for start in range(0, len(part), step)]
            assert [zlib.crc32(chunk.tobytes()) for chunk in chunks] == entry["crc32"]


def test_the_hop_prior_and_text_columns_are_as_documented(study):
    path = study / "planted-n60-dlb-2L2H-seed0.h5"
    with h5py.File(path) as file:
        assert manifest_of(file)["layers"][1]["prior"] == {"kind": "hops", "assumed": False}
        prior = special.softmax(file["layers/1/prior/hop_bias"][...][hop_distances(file)], axis=1)
        split = json.loads(file[manifest_of(file)["graph"]["node_data"]["split"]][...].tobytes())
    np.testing.assert_allclose(netsci.load(path).graph(layer=1).prior.to_numpy(), prior, atol=1e-6)
    assert [split.count(part) for part in ("train", "val", "test")] == [24, 18, 18]
