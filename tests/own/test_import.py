import json
import subprocess
import sys

import h5py
import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from scipy import special
from torch_geometric.nn import GATConv

import netsci

LOGITS = np.random.default_rng(0).normal(size=(11, 2, 5, 5)).astype(np.float32)
WEIGHTS = special.softmax(LOGITS, axis=-1)
BY_NAME = {f"layer{n}": layer for n, layer in enumerate(WEIGHTS)}  # layer10 sorts before layer2


def saved(sample=None):
    run = netsci.load("run.h5")
    return np.array(
        [
            [run.graph(layer=layer, head=head, sample=sample).to_numpy() for head in range(heads)]
            for layer, heads in enumerate(run.heads)
        ]
    )


@pytest.fixture
def imported(attngraph):
    def run(array, *options):
        np.save("in.npy", array)
        return attngraph("import", "in.npy", "-o", "run.h5", "--overwrite", *options)

    return run


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        for name, layer in BY_NAME.items():
            file[f"attention/{name}"] = layer


WRITERS = {
    "in.npy": lambda path: np.save(path, np.asfortranarray(WEIGHTS)),
    "in.npz": lambda path: np.savez_compressed(path, **BY_NAME, features=np.ones((5, 3))),
    "in.h5": write_hdf5,
    "in.safetensors": lambda path: save_file({name: torch.tensor(w) for name, w in BY_NAME.items()}, path),
    "in.pt": lambda path: torch.save(tuple(torch.tensor(WEIGHTS[:, None])), path),  # as Hugging Face's
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_type_of_file_gives_the_layers_in_order(attngraph, name):
    WRITERS[name](name)
    assert attngraph("import", name, "-o", "run.h5").status == 0
    np.testing.assert_array_equal(saved(), WEIGHTS)


@pytest.mark.parametrize("kind", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("name", "write"), [("in.safetensors", save_file), ("in.pt", torch.save)])
def test_half_precision_is_widened(attngraph, kind, name, write):
    half = torch.tensor(WEIGHTS).to(kind)
    write({"attention": half}, name)
    assert "warning" not in attngraph("import", name, "-o", "run.h5", "--axes", "layer,head").err
    np.testing.assert_array_equal(saved(), half.float())


def test_axes_are_asked_for_and_followed(imported):
    imported(WEIGHTS[0, 0])
    np.testing.assert_array_equal(saved(), WEIGHTS[:1, :1])
    batch = np.stack([WEIGHTS, WEIGHTS[::-1]])
    refused = imported(batch)
    assert (refused.status, "--axes" in refused.err) == (2, True)
    imported(batch, "--axes", "batch,layer,head")
    np.testing.assert_array_equal(saved(1), WEIGHTS[::-1])


def test_padding_is_removed_from_a_batch(attngraph):
    mask = np.array([[1, 1, 1, 1, 1], [0, 0, 1, 1, 1]])
    batch = special.softmax(np.where(mask[:, None, None], LOGITS[:2], -np.inf), axis=-1)
    for extra in ({}, {"attention_mask": mask}):
        np.savez("in.npz", layer0=batch, layer1=batch, **extra)
        assert "dropped 2 of 10" in attngraph("import", "in.npz", "-o", "run.h5", "--overwrite").err
        np.testing.assert_array_equal(saved(1)[1], batch[1, :, 2:, 2:])


def with_nan():
    return np.where(np.arange(5)[:, None] == 2, np.nan, WEIGHTS[0])


@pytest.mark.parametrize(
    ("array", "cause", "option", "expected"),
    [
        (LOGITS[0], "negative", "--softmax", WEIGHTS[0]),
        (WEIGHTS[0].mT, "columns sum to 1", "--transpose", WEIGHTS[0]),
        (with_nan(), "NaN", "--nan-as-zero", np.nan_to_num(with_nan())),
    ],
)
def test_each_slip_names_the_option_that_mends_it(imported, tmp_path, array, cause, option, expected):
    refused = imported(array, "--axes", "head")
    assert (refused.status, cause in refused.err, option in refused.err) == (1, True, True)
    assert not (tmp_path / "run.h5").exists()
    assert imported(array, "--axes", "head", option).status == 0
    np.testing.assert_allclose(saved()[0], expected, atol=1e-7)


def test_a_mask_is_checked_and_sets_the_baseline(imported):
    causal = np.tri(5) / np.arange(1, 6)[:, None]
    assert "the zeros show a mask: causal" in imported(causal).err
    assert "forbids" in imported(WEIGHTS[0, 0], "--mask", "causal").err
    imported(causal, "--mask", "causal")
    np.testing.assert_allclose(netsci.load("run.h5").graph().prior.to_numpy(), causal)


def test_pygs_pair_has_the_target_as_query(attngraph):
    pair = GATConv(3, 2, heads=2)(
        torch.randn(3, 3), torch.tensor([[0, 2], [1, 1]]), return_attention_weights=True
    )[1]
    torch.save(pair, "in.pt")
    assert attngraph("import", "in.pt", "-o", "run.h5").status == 0
    assert pair[0][:, 0].tolist() == [0, 1]
    np.testing.assert_allclose(saved()[0, :, 1, 0], pair[1][0].detach())
    np.testing.assert_allclose(saved().sum(axis=-1), 1, rtol=1e-6)


def test_tables_name_the_nodes_and_give_the_graph(attngraph, imported, tmp_path):
    (tmp_path / "nodes.csv").write_text("id;label\n007;a\nNA;a\nÉ;b\n")
    (tmp_path / "edges.csv").write_text("source;target\n007;É\nNA;É\n")
    weights = [[0.1, 0, 0.9], [0, 0.1, 0.9], [0, 0, 1]]
    imported(weights, "--nodes", "nodes.csv", "--edges", "edges.csv", "--mask", "graph")
    [row] = json.loads(attngraph("report", "run.h5", "--format", "json").out)
    assert (row["top_node_name"], row["recovery_f1"], row["edge_homophily"]) == ("É", 1, 0)
    assert "lists 3 nodes, and the attention has 5" in imported(WEIGHTS[0, 0], "--nodes", "nodes.csv").err


class Unsafe:
    def __reduce__(self):
        return open, ("unpickled", "w")


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("in.pt", lambda path: torch.save([Unsafe()], path), "free pickle"),
        ("in.npy", lambda path: np.save(path, np.array([Unsafe()])), "pickled objects"),
        ("in.npy", lambda path: np.save(path, np.ones((3, 4))), "last two axes"),
        ("in.npz", lambda path: np.savez(path, before=WEIGHTS, after=WEIGHTS), "--key"),
        ("in.safetensors", lambda path: path.write_bytes(b"junk" * 9), "damaged"),
        ("in.csv", lambda path: path.write_text("1"), "the types are"),
    ],
)
def test_what_is_not_attention_gets_one_line(attngraph, tmp_path, name, write, message):
    write(tmp_path / name)
    refused = attngraph("import", name, "-o", "run.h5")
    [line] = refused.err.splitlines()
    assert refused.status and message in line
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from /proc")
def test_a_large_tensor_streams_without_torch(tmp_path):
    np.lib.format.open_memmap(tmp_path / "in.npy", "w+", np.float32, (8000, 8000))[:, 3] = 1
    script = """
import re, sys
sys.modules["torch"] = None
from netsci import import_attention
def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
before = peak()
import_attention("in.npy").save("run.h5")
print(peak() - before)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True)
    assert int(done.stdout) < (tmp_path / "run.h5").stat().st_size / 4


def test_left_padding_in_a_causal_batch_is_pointed_out(imported):
    causal = np.tri(4) / np.arange(1, 5)[:, None]
    padded = np.vstack([np.full(4, 1 / 4), np.pad(causal[:3, :3], [(0, 0), (1, 0)])])
    assert "--padding" in imported(np.stack([causal, padded]), "--axes", "batch").err
    assert "--padding" not in imported(np.stack([causal, np.eye(4)]), "--axes", "batch").err


def test_stacks_are_not_chained_and_weights_get_no_second_softmax(attngraph, imported):
    np.savez("in.npz", encoder0=WEIGHTS[0], decoder0=WEIGHTS[1])
    assert "not one chain" in attngraph("import", "in.npz", "--key", "enc*,dec*", "-o", "run.h5").err
    assert "leave --softmax out" in imported(WEIGHTS, "--softmax").err
    assert "every weight is 0" in imported(0 * WEIGHTS).err
