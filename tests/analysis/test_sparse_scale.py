"""A sparse run costs what its edges cost, whatever its prior."""

import tracemalloc
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse, special

import examples
import netsci
from attngraph_store.support import memory_limits
from netsci.core.shortcuts import formula_of


@contextmanager
def within(most_bytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < most_bytes
    finally:
        tracemalloc.stop()


def looking_back(size, steps=(0, 1, 7)):
    """Each node attends evenly to those that are some steps before it, or to node 0 if there is none."""
    queries = np.repeat(np.arange(size), len(steps))
    keys = np.maximum(0, queries - np.tile(steps, size))
    return sparse.csr_array((np.full(len(keys), 1 / len(steps)), (queries, keys)), (size, size))


def scattered(size, each, seed=0):
    keys = np.random.default_rng(seed).integers(size, size=size * each)
    return sparse.csr_array(
        (np.full(len(keys), 1 / each), (np.repeat(np.arange(size), each), keys)), (size, size)
    )


@pytest.mark.parametrize("token", [False, True])
@pytest.mark.parametrize("mask", [None, "causal"])
@pytest.mark.parametrize(
    "choices",
    [
        {"layer": 0},
        {"layer": 0, "aggregate": "rollout", "threshold": "grid"},
        {"aggregate": "product"},
        {"aggregate": "rollout", "residual": 0.3},
        {"aggregate": "mean", "without_references": True},
    ],
    ids=str,
)
def test_a_prior_as_a_formula_gives_what_its_matrix_gives(monkeypatch, mask, choices, token):
    size = 40
    labels, data = np.arange(size) % 4 - 1, {"extra_token": (np.arange(size) == 3) & token}
    layer = 0.2 * looking_back(size) + 0.8 * looking_back(size, [size])
    run = netsci.from_arrays(
        [layer] * 3, adjacency=examples.adjacency(size), labels=labels, mask=mask or "none", node_data=data
    )
    expected = netsci.metrics(run, **choices)
    monkeypatch.setattr("netsci.core.even._LARGEST_LEFT_AS_A_MATRIX", 0)
    assert formula_of(run.graph().prior) is not None
    pd.testing.assert_frame_equal(netsci.metrics(run, **choices), expected, rtol=1e-6, atol=1e-9)


def test_the_uniform_prior_of_a_large_run_is_exact_and_takes_no_matrix():
    size = 60_000
    ring = looking_back(size, [1])
    run = netsci.from_arrays(
        [looking_back(size)], adjacency=ring, labels=np.arange(size) % 2, mask="none", memory="100MB"
    )
    with within(150e6):
        row = netsci.metrics(run).iloc[0]
        assert run.graph().to_igraph().ecount() == looking_back(size).nnz
    expected = {
        "self_loop_mass": 1 / size,
        "row_entropy": np.log(size),
        "top_pagerank": 1 / size,
        "nonneighbor_ratio": 1,
        "same_class_share": (size / 2 - 1) / (size - 1),
        "recovery_f1": (2 * size - 1) / size**2,
        "communities": 1,
        "modularity": 0,
        "spectral_gap": 1,
        "stable_rank": 1,
    }
    assert {name: row[f"{name}_prior"] for name in expected} == pytest.approx(expected)
    assert row.mean_hops == pytest.approx(8 / 3, abs=1e-3)
    assert row.estimated == "mean_hops_prior, unreachable_share_prior" and row.row_diversity_prior == 0
    assert row.unreachable_share_prior_low < 0.5 < row.unreachable_share_prior_high
    assert "finding communities needs `memory=` of 360 MB" in row.notes


def test_the_causal_prior_of_a_large_run_is_exact_too():
    size = 50_000
    run, spans = netsci.from_arrays([looking_back(size)] * 2, mask="causal"), np.arange(1, size + 1)
    with within(200e6):
        layer = netsci.metrics(run, layer=0, only="centrality,patterns").iloc[0]
        product = netsci.metrics(run, only="centrality,patterns").iloc[0]
        gap = netsci.spectrum(run.graph().prior).gap
    assert layer.self_loop_mass_prior == pytest.approx(np.mean(1 / spans))
    assert layer.row_entropy_prior == pytest.approx(special.gammaln(size + 1) / size)
    assert (layer.estimated, layer.pattern_prior, layer.top_node_prior) == ("", "uniform", 0)
    assert product.self_loop_mass_prior == pytest.approx(np.mean(1 / spans**2))
    assert gap == 0.75
    assert "row_entropy_prior" in product.estimated


def test_hops_that_go_far_are_estimated_past_the_limit_and_exact_on_request(monkeypatch):
    run = netsci.from_arrays([scattered(1500, 3)], adjacency=scattered(1500, 4, seed=1), memory="9MB")
    expected = netsci.metrics(run, only="locality").iloc[0]
    monkeypatch.setattr("netsci.core.sampled.LARGEST_EXACT", 100)
    row = netsci.metrics(run, only="locality").iloc[0]
    assert row.mean_hops_low < expected.mean_hops < row.mean_hops_high
    assert row.nonneighbor_ratio == expected.nonneighbor_ratio
    assert netsci.metrics(run, only="locality", exact=True).mean_hops[0] == expected.mean_hops


def test_a_product_that_fills_in_is_estimated_by_a_report(monkeypatch):
    run, families = netsci.from_arrays([scattered(1000, 6, seed) for seed in range(3)]), "centrality"
    expected = netsci.metrics(run, only=families).iloc[0]
    monkeypatch.setattr("netsci.core.sampled.LARGEST_EXACT", 100)
    monkeypatch.setattr("netsci.core.sampled.MOST_SPARSE_ENTRIES", 100_000)
    monkeypatch.setattr("netsci.core.sampled.LARGEST_WHOLE", 100)
    monkeypatch.setattr("netsci.runs.collapse.LARGEST_WHOLE", 100)
    monkeypatch.delattr("netsci.core.source.compute_once")
    row = netsci.metrics(run, only=families).iloc[0]
    assert row.row_entropy_low < expected.row_entropy < row.row_entropy_high
    assert (row.gini, row.top_node) == pytest.approx((expected.gini, expected.top_node))
    assert "top_pagerank: left out, as the product of these sparse layers fills in" in row.notes


def test_and_is_refused_before_it_is_formed_if_the_disk_cannot_hold_it(monkeypatch):
    graph = netsci.from_arrays([scattered(50_000, 10, seed) for seed in range(4)]).graph()
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": 10**9}))
    with within(100e6), pytest.raises(netsci.TooLargeError, match=r"fills in, and needs about 7\.\d+ GB"):
        graph.to_scipy(keep="top:5")


@pytest.mark.parametrize("form", ["npz", "transposed", "torch"])
def test_a_sparse_matrix_is_imported_as_it_is(tmp_path, form):
    weights = scattered(200_000, 5)
    source = tmp_path / "in.npz"
    sparse.save_npz(source, weights.T if form == "transposed" else weights, compressed=False)
    if form == "torch":
        entries = weights.tocoo()
        places = np.array([np.zeros(weights.nnz), *entries.coords])
        source = torch.sparse_coo_tensor(places, entries.data, (1, *weights.shape), check_invariants=True)
    with within(150e6):
        netsci.import_attention(source, transpose=form == "transposed").save(tmp_path / "run.h5")
    assert (tmp_path / "run.h5").stat().st_size < 12e6
    assert abs(netsci.load(tmp_path / "run.h5").graph().to_scipy() - weights).max() < 1e-7


def test_a_sparse_matrix_gets_the_checks_of_a_dense_one():
    weights = looking_back(20)
    with pytest.raises(netsci.AttngraphError, match="queries seem to be the columns"):
        netsci.import_attention(weights.T)
    weights.data[1] = np.nan
    with pytest.raises(netsci.AttngraphError, match="holds NaN"):
        netsci.import_attention(weights)
    mended = netsci.import_attention(weights, nan_as_zero=True).graph().to_numpy()
    np.testing.assert_allclose(mended, np.nan_to_num(weights.toarray()))


LIMITS = {
    "version 2, limited above the job's own group": (
        "0::/job/step",
        {
            "job/step/memory.max": "max",
            "job/memory.max": "400000000",
            "job/memory.current": "300000000",
            "job/memory.stat": "anon 1\nactive_file 50000000\ninactive_file 100000000",
        },
    ),
    "version 1, in a container that sees its own group as the topmost": (
        "3:cpuset:/\n4:memory:/docker/abc",
        {
            "memory/memory.limit_in_bytes": "400000000",
            "memory/memory.usage_in_bytes": "200000000",
            "memory/memory.stat": "inactive_file 7\ntotal_inactive_file 50000000",
        },
    ),
}


@pytest.fixture
def job(monkeypatch, tmp_path):
    monkeypatch.setattr(memory_limits, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory_limits, "GROUPS", tmp_path)
    memory_limits.memory_limit.cache_clear()
    yield tmp_path
    memory_limits.memory_limit.cache_clear()


@pytest.mark.parametrize("name", LIMITS)
def test_guards_respect_the_limit_of_a_control_group(job, name):
    own, files = LIMITS[name]
    for path, text in {"own": own, **files}.items():
        (job / path).parent.mkdir(parents=True, exist_ok=True)
        (job / path).write_text(text)
    graph = netsci.from_arrays([scattered(6000, 2)]).graph()
    with pytest.raises(netsci.TooLargeError, match="288 MB of memory and 250 MB is free"):
        graph.to_numpy()
    assert graph.storage.room < 300e6


def test_guards_respect_what_slurm_granted(job, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "100")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "3")
    assert memory_limits.memory_limit() == 300 * 2**20
    assert memory_limits.available_memory() < 300 * 2**20
