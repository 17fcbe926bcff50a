"""Results do not depend on the encoding or the memory bound, and estimates are marked and right."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import netsci
from attngraph_store.hdf5.writer import write_record
from attngraph_store.support.errors import TooLargeError
from examples import factored_record
from netsci.measuring.metrics import measure_runs
from netsci.measuring.request import Request
from netsci.present.text.report import render_report
from netsci.runs.study import find_runs


def numbers(table):
    return table.select_dtypes("number")


@pytest.mark.parametrize("biased", [False, True])
def test_results_depend_on_neither_encoding_nor_memory(tmp_path, biased):
    for encoding in ("dense", "factored"):
        record = factored_record(300, biased=biased, sinks=[7])
        write_record(record, tmp_path / f"{encoding}.h5", keep_factored=encoding == "factored")
    roomy, tight = (numbers(netsci.metrics(tmp_path, memory=memory)) for memory in ("2GB", "1MB"))
    pd.testing.assert_frame_equal(roomy, tight, atol=1e-7)
    np.testing.assert_allclose(*roomy.astype(float).to_numpy(), atol=1e-7)


def test_a_sparse_product_that_does_not_fit_is_multiplied_once(monkeypatch):
    layers = [sparse.random_array((200, 200), density=0.03, rng=seed, format="csr") for seed in range(3)]
    graph = netsci.from_arrays(layers, memory="200KB").graph()
    expected = (layers[2] @ layers[1] @ layers[0]).toarray()
    np.testing.assert_allclose(graph.to_scipy().toarray(), expected, rtol=1e-5)
    monkeypatch.delattr("netsci.core.combining.left_product")
    np.testing.assert_allclose(netsci.in_strength(graph), expected.sum(axis=0), rtol=1e-5)
    np.testing.assert_allclose(graph._source.computed.rows(np.array([7, 3])), expected[[7, 3]], rtol=1e-5)


def test_the_memory_bound_holds_for_a_graph_larger_than_it(tmp_path):
    write_record(factored_record(2500, biased=True), tmp_path / "run.h5")  # one matrix is 25 MB
    netsci.metrics(netsci.from_arrays([np.ones((3, 3))]))  # imports what a report needs
    tracemalloc.start()
    try:
        table = netsci.metrics(
            tmp_path, memory="20MB", only="self_loops,centrality,locality,recovery,similarity"
        )
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20e6
    assert table.notes[0] == ""


@pytest.mark.parametrize("biased", [False, True])
def test_a_sampled_report_is_exact_in_its_columns_and_covers_the_truth_in_its_rows(monkeypatch, biased):
    run = netsci.Run(factored_record(900, biased=biased, sinks=[7, 11]))
    families = "self_loops,centrality,locality"
    exact = netsci.metrics(run, only=families).iloc[0]
    monkeypatch.setattr("netsci.core.sampled.LARGEST_EXACT", 100)
    measured = measure_runs(find_runs(run), Request.of())
    row = measured.table().iloc[0]
    assert row.reference_node_names == exact.reference_node_names
    assert set(row.reference_node_names.split(", ")) >= {"7", "11"}
    assert (row.gini, row.top10_share, row.top_node) == pytest.approx(
        (exact.gini, exact.top10_share, exact.top_node)
    )
    for name in ("row_entropy", "mean_hops", "same_class_share"):
        assert name in row.estimated
        assert row[f"{name}_low"] < exact[name] < row[f"{name}_high"]
        assert row[name] != exact[name]
    assert pd.isna(row.modularity)
    assert "`exact=True` would take" in row.notes
    assert all(
        f"{row.row_entropy:.3f} " in render_report(measured, form).split("~", 1)[1]
        for form in ("text", "markdown")
    )
    assert netsci.metrics(run, only=families, exact=True).row_entropy[0] == exact.row_entropy


def test_a_large_sparse_graph_is_measured_exactly():
    size = 40_000
    layer = sparse.eye_array(size) * 0.75 + sparse.eye_array(size, k=1) * 0.25
    row = netsci.metrics(
        netsci.from_arrays([layer] * 2, adjacency=layer, mask="graph"), only="self_loops"
    ).iloc[0]
    assert row.self_loop_mass == pytest.approx((0.5625 * (size - 2) + 0.6 + 1) / size)
    assert row.estimated == ""


def test_work_that_cannot_fit_is_refused_with_its_size_and_a_remedy(monkeypatch):
    record = factored_record(20_000, biased=False)
    with pytest.raises(TooLargeError, match=r"at least 120 MB.*`memory=`"):
        netsci.Run(record, memory="100MB").graph()
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": 10**9}))
    with pytest.raises(TooLargeError, match=r"3\.2 GB.*TMPDIR"):
        netsci.pagerank(netsci.Run(record).graph())
    monkeypatch.setattr("attngraph_store.support.resources.available_memory", lambda: 10**9)
    with pytest.raises(TooLargeError, match=r"3\.2 GB.*to_scipy"):
        netsci.Run(record).graph().to_numpy()
