"""Files read with bare h5py, by docs/format.md alone."""

import json
import zlib

import h5py
import numpy as np
import pytest
from scipy import sparse, special
from scipy.sparse.csgraph import shortest_path

import netsci
from attngraph_store.hdf5.writer import write_record
from examples import factored_record


def manifest_of(file):
    return json.loads(file["manifest"][...].tobytes())


def hop_distances(file):
    graph, (sources, targets) = manifest_of(file)["graph"], file["graph/edges"][...].T
    edges = sparse.csr_array((np.ones(len(sources)), (sources, targets)), (graph["nodes"],) * 2)
    edges = {"out": edges, "in": edges.T, "both": edges + edges.T}[graph["direction"]]
    return np.nan_to_num(shortest_path(edges.toarray(), unweighted=True), posinf=-1).astype(int)


def read_layer(file, number):
    group, encoding = file[f"layers/{number}"], manifest_of(file)["layers"][number]["encoding"]
    if encoding == "dense":
        return group["weights"][...]
    if encoding == "sparse":
        indices, indptr = group["indices"][...], group["indptr"][...]
        shape = (len(indptr) - 1,) * 2
        return np.array([sparse.csr_array((v, indices, indptr), shape).toarray() for v in group["values"]])
    logits = group["queries"][...].astype(float) @ group["keys"][...].transpose(0, 2, 1)
    if "hop_bias" in group:
        logits += group["hop_bias"][...][hop_distances(file)]
    return special.softmax(logits, axis=2)


@pytest.fixture(params=["dlb-2L2H", "sl-2L2H", "factored"])
def path(request, study, tmp_path):
    if request.param != "factored":
        return study / f"planted-n60-{request.param}-seed0.h5"
    write_record(factored_record(40, biased=True), tmp_path / "run.h5")
    return tmp_path / "run.h5"


def test_bare_h5py_reads_the_same_attention(path):
    with h5py.File(path) as file:
        assert (file.attrs["format"], file.attrs["version"]) == (b"attngraph", 3)
        for layer in range(2):
            for head, weights in enumerate(read_layer(file, layer)):
                ours = netsci.load(path).graph(layer=layer, head=head).to_numpy()
                np.testing.assert_allclose(ours, weights, atol=1e-6)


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
