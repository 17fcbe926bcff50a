"""Which samples and runs a table is about, and which keywords reach it."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import netsci
from attngraph_store.matrices.matrix import SparseMatrix
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.schema import Layer, Record

SAMPLES = {
    "target": np.array([1, 0, 2, 1]),
    "ok": np.array([True, False, False, True]),
    "dose": np.float32([0.1, 0.2, np.nan, 0.1]),
    "code": np.array(["007", "7", "a", "True"], object),
    "key": 2**60 + np.arange(4),
}


@pytest.fixture
def run():
    graph = InputGraph(8, offsets=np.arange(0, 9, 2), sample_data=SAMPLES)
    weights = sparse.block_diag([[[share, 1 - share]] * 2 for share in (0.1, 0.2, 0.3, 0.4)])
    return netsci.Run(Record(graph, [Layer("only", [SparseMatrix.from_scipy(weights)])]))


@pytest.mark.parametrize(
    ("where", "text", "expected"),
    [
        ({"target": [0, 1]}, "target=0,1", [0, 1, 3]),
        ({"target": np.array([0, 0, 2, 2])}, "target=0,target=2.0", [1, 2]),
        ({"target": range(1, 3), "ok": np.False_}, "target=1, 2, ok=false", [2]),
        ({"ok": True}, "ok=True", [0, 3]),
        ({"ok": {0}}, "ok=0", [1, 2]),
        ({"dose": np.float64(0.1)}, "dose=0.1", [0, 3]),
        ({"dose": None}, "dose=nan", [2]),
        ({"code": (7, True)}, "code=7,True", [1, 3]),
        ({"key": 2**60 + 1}, f"key={2**60 + 1}", [1]),
    ],
)
def test_where_chooses_samples(attngraph, run, where, text, expected):
    assert netsci.metrics(run, by="sample", only="self_loops", where=where)["sample"].tolist() == expected
    run.save("run.h5")
    attngraph("report", "run.h5", "--by", "sample", "--only", "self_loops", "--where", text, "-o", "out.csv")
    assert pd.read_csv("out.csv")["sample"].tolist() == expected


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("target=0", "takes a dict"),
        ({"target": []}, "a list of values"),
        ({"target": [[0, 1]]}, "a list of values"),
        ({"target": [0, "one"]}, "'one' is neither"),
        ({"target": 0.5}, "none of its samples has target=0.5"),
    ],
)
def test_a_wrong_where_names_the_cause(run, where, message):
    with pytest.raises(netsci.UsageError, match=message):
        netsci.metrics(run, where=where)


@pytest.mark.parametrize("name", ["verified", "ordered", "is_auto", "options", "odds"])
def test_only_documented_keywords_pass(run, name):
    for function, *more in ((netsci.metrics,), (netsci.html_report,), (netsci.contrast, "ok")):
        with pytest.raises(TypeError, match=f"unexpected keyword argument '{name}'"):
            function(run, *more, **{name: True})


@pytest.mark.parametrize("by", ["run", "layer", "config"])
def test_rows_come_in_the_order_of_the_runs_and_paths(tmp_path, by):
    runs = {size: netsci.from_arrays([np.eye(size)]) for size in range(2, 7)}
    for size in (2, 4, 6):
        runs[size].save(tmp_path / f"{size}.h5")
    given = [runs[5], tmp_path / "4.h5", runs[3], str(tmp_path), tmp_path / "4.h5"]
    assert netsci.metrics(given, by=by, only="self_loops")["nodes"].tolist() == [5, 4, 3, 2, 6]
