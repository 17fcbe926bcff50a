"""Training under settings and sizes that the libraries stumble on."""

import networkx
import numpy as np
import pytest
import torch

import attention_capture as ac
import netsci


@pytest.fixture
def set_default_dtype():
    yield torch.set_default_dtype
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    ("variant", "make"),
    [
        *((variant, lambda: ac.planted_graph(40)) for variant in ("sc", "sl", "dlb", "dl", "sat")),
        ("sat", lambda: ac.generated_graphs("cluster", 10)),
    ],
)
def test_torchs_default_dtype_changes_nothing(tmp_path, set_default_dtype, variant, make):
    config, results = ac.Config(variant=variant, epochs=2, width=16), []
    for dtype in (torch.float32, torch.float64):
        set_default_dtype(dtype)
        [outcome] = ac.sweep(make(), [config], tmp_path / str(dtype))
        run = netsci.load(outcome.path)
        verified = netsci.verify(run, ac.rebuild(outcome.path), rows=4)
        results.append((run.graph(sample=0).to_numpy(), verified.influence.distance.to_numpy()))
        assert torch.get_default_dtype() == dtype
    np.testing.assert_array_equal(results[0][0], results[1][0])
    np.testing.assert_allclose(results[0][1], results[1][1], atol=1e-5)


@pytest.mark.parametrize("width", [97, 98, 99, 120])
def test_nearly_all_laplacian_eigenvectors(width):
    path = networkx.path_graph(100)
    edges = np.array(path.to_directed().edges).T
    found = ac.Dataset("path", np.eye(100), np.arange(100) % 2, edges).positions("laplacian", width)
    count = min(width, 99)
    values = 1 - np.cos(np.pi * np.arange(1, count + 1) / 99)  # a path's, in closed form
    vectors = found[:, :count]
    np.testing.assert_allclose(
        networkx.normalized_laplacian_matrix(path) @ vectors, vectors * values, atol=1e-4
    )
    np.testing.assert_allclose(np.linalg.norm(found, axis=0), np.arange(width) < count, atol=1e-4)
