"""A user's own measure gets all that a built-in one gets."""

import io
import json
import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import networkx
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import examples
import netsci

FILE = '''
import numpy as np
from beside import SCALE

def trace(graph):
    """The sum of the diagonal."""
    return SCALE * graph.diagonal().sum()

def paid(graph):
    return graph.margins.row_sums

def broken(graph):
    return 1 / 0
'''


def reciprocity(graph):
    weights = graph.to_numpy()
    np.fill_diagonal(weights, 0)
    return np.minimum(weights, weights.T).sum() / weights.sum()


def trace(graph):
    return sum(block[:, rows].diagonal().sum() for rows, block in graph.blocks())


@pytest.fixture
def measures_file(tmp_path):
    (tmp_path / "beside.py").write_text("SCALE = 1")
    (tmp_path / "mine.py").write_text(FILE)


def test_it_is_measured_on_each_head_and_on_its_prior():
    heads = [[[0.5, 0.5], [0.25, 0.75]], [[0, 1], [0, 1]]]
    table = netsci.metrics(netsci.from_arrays([heads]), by="head", measures={"reciprocity": reciprocity})
    assert table.reciprocity.tolist() == pytest.approx([2 / 3, 0])
    assert table.reciprocity_prior.tolist() == [1, 1]
    assert "self_loop_mass" in table


def test_blocks_cover_the_matrix_however_it_is_kept(case):
    row = netsci.metrics(case.graph.origin.run, only=[], measures={"trace": trace}).iloc[0]
    assert (row.trace, row.trace_prior) == pytest.approx((np.trace(case.weights), 1))
    assert "self_loop_mass" not in row


def test_it_gets_a_mean_over_samples_and_says_when_that_is_of_fewer():
    batch = np.array([[[[1, 0], [0, 1]]], [[[0.5, 0.5], [0.5, 0.5]]], [[[0.5, 0.5], [0.25, 0.75]]]])
    run = netsci.import_attention([batch], axes=["batch", "head"])

    def if_mixed(graph):
        if trace(graph) == 2:
            raise netsci.UndefinedError("no node attends to another")
        return reciprocity(graph)

    row = netsci.metrics(run, measures={"trace": trace, "mutual share": if_mixed}).iloc[0]
    assert (row.trace, row["mutual share"]) == pytest.approx((4.25 / 3, (1 + 2 / 3) / 2))
    assert "mutual share: no node attends to another (the mean is of 2 of 3 samples)" in row.notes


def test_it_gets_a_spread_over_seeds_and_a_place_in_compare(study):
    sides = [sorted(study.glob(f"*-{variant}-*")) for variant in ("dl", "sl")]
    traces = [[np.trace(netsci.load(path).graph().to_numpy()) for path in side] for side in sides]
    row = netsci.metrics(sides[0], by="config", only=[], measures={"trace_high": trace}).iloc[0]
    assert (row.trace_high, row.trace_high_std) == pytest.approx(
        (np.mean(traces[0]), np.std(traces[0], ddof=1))
    )
    result = netsci.compare(*sides, only=[], measures={"trace": trace})
    row = result.differences.set_index("measure").loc["trace"]
    assert (row["second"], row.p) == pytest.approx((np.mean(traces[1]), stats.ttest_rel(*traces).pvalue))
    assert "trace" in repr(result)


def test_a_lambda_reaches_worker_processes(dl_file):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        table = netsci.metrics(dl_file, only=[], measures={"n": lambda graph: graph.size}, executor=pool)
        assert table.n.tolist() == [60]
        lock = threading.Lock()
        with pytest.raises(netsci.MeasureError, match="'n' cannot be sent to a worker"):
            netsci.metrics(dl_file, only=[], measures={"n": lambda _: lock.locked()}, executor=pool)


def test_a_node_measure_comes_with_its_prior_from_igraph_or_networkx():
    graph = examples.graph_of(examples.attention("causal", 8), mask="causal")
    measures = {
        "igraph": lambda graph: graph.to_igraph().betweenness(weights="length"),
        "networkx": lambda graph: networkx.betweenness_centrality(
            graph.to_networkx(), weight="length", normalized=False
        ),
        "keys": lambda graph: np.count_nonzero(graph.to_numpy(), axis=1),
    }
    table = netsci.node_table(graph, measures=measures)
    assert table.igraph.max() > 0
    np.testing.assert_allclose(table.igraph, table.networkx)
    assert table.igraph_prior.tolist() == [0] * 8  # under the prior, the direct step is the shortest
    assert table.keys_prior.tolist() == [*range(1, 9)]


@pytest.mark.parametrize("value", [None, np.nan, np.inf])
def test_a_value_that_is_no_number_is_null_with_its_reason(value):
    row = netsci.metrics(netsci.from_arrays([np.eye(2)]), only=[], measures={"m": lambda _: value}).iloc[0]
    assert np.isnan(row.m)
    assert f"m: the function returned {value}" in row.notes


def test_an_error_names_the_measure_and_the_graph(dl_file):
    def fails_on_the_prior(graph):
        return 1 / (graph.provenance["weights"] != "prior")

    with pytest.raises(netsci.MeasureError) as raised:
        netsci.metrics(dl_file, by="head", only=[], measures={"odd": fails_on_the_prior})
    assert str(raised.value).startswith(
        f"the measure 'odd' failed on the prior of {dl_file}, layer 0, head 0: ZeroDivisionError"
    )
    assert isinstance(raised.value.__cause__, ZeroDivisionError)
    many = Path(__file__).parents[1] / "release/version1/many.h5"
    with pytest.raises(
        netsci.MeasureError, match=r"many.h5, sample 0, .* must return one number, not a list"
    ):
        netsci.metrics(many, only=[], measures={"odd": lambda graph: [1, 2]})
    with pytest.raises(netsci.MeasureError, match="one value for each of the 60 nodes, not a float"):
        netsci.node_table(netsci.load(dl_file).graph(), measures={"odd": lambda graph: 1.0})


@pytest.mark.parametrize(
    "names", [["gini"], ["gini_prior"], ["layer"], ["notes"], ["a", "a_prior"], ["a: b"], [""]], ids=str
)
def test_a_name_that_would_replace_a_column_is_refused(names):
    with pytest.raises(netsci.UsageError, match="name"):
        netsci.metrics(netsci.from_arrays([np.eye(2)]), by="head", measures=dict.fromkeys(names, trace))


def test_the_flag_works_in_every_command_and_format(attngraph, measures_file, study, dl_file):
    expected = np.trace(netsci.load(dl_file).graph().to_numpy())
    flags = ("--only", "none", "--measure", "mine.py:trace")
    rows = json.loads(attngraph("report", study, *flags, "--format", "json", "--jobs", 2).out)
    assert {row["file"]: row["trace"] for row in rows}[str(dl_file)] == pytest.approx(expected)
    for form in ("text", "markdown", "html"):
        out = attngraph("report", dl_file, *flags, "--format", form).out
        assert f"{expected:.3f}" in out
        assert "The sum of the diagonal" in out
    assert "--only none --measure mine.py:trace --format html" in out
    assert f"{expected:.3f}" in attngraph("report", study, *flags[2:], "--jobs", 1).out
    other = study / "planted-n60-sl-2L2H-seed0.h5"
    assert f"{expected:.3f}" in attngraph("compare", dl_file, other, *flags, "--jobs", 1).out
    nodes = attngraph("nodes", dl_file, "--measure", "mine.py:paid", "--format", "csv").out
    np.testing.assert_allclose(pd.read_csv(io.StringIO(nodes))[["paid", "paid_prior"]], 1, rtol=1e-5)


@pytest.mark.parametrize(
    ("flag", "status", "message"),
    [
        (
            "mine.py:broken",
            1,
            "the product of layers 0,1: ZeroDivisionError: division by zero (mine.py, line 13)",
        ),
        ("mine.py:absent", 2, "mine.py has no function 'absent'"),
        ("absent.py:trace", 2, "there is no file"),
        ("mine.py", 2, "takes FILE.py:FUNCTION"),
        ("bad.py:trace", 1, "SyntaxError"),
    ],
)
def test_a_bad_flag_gets_one_line(attngraph, measures_file, dl_file, flag, status, message):
    Path("bad.py").write_text("def trace(:")
    done = attngraph("report", dl_file, "--measure", flag)
    assert (done.status, done.out, done.err.count("\n")) == (status, "", 1)
    assert message in done.err
