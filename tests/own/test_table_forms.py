"""Tables as other programs write them give the right graph, or a message with the option that settles it."""

import logging

import networkx
import numpy as np
import pandas as pd
import pytest

import attention_capture as ac
import netsci

COUNT = 20
RING = [(node, (node + 3) % COUNT) for node in range(COUNT)]
CLASSES = ["a", "b"] * 10


def lines(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def table(separator=",", **columns):
    columns = {"id": range(COUNT)} | columns
    return lines([columns, *zip(*columns.values(), strict=True)], separator)


NODES, EDGES = table(label=CLASSES), "source,target\n" + lines(RING)


@pytest.fixture
def write(tmp_path):
    def write(nodes=NODES, edges=EDGES):
        (tmp_path / "ring").mkdir(exist_ok=True)
        (tmp_path / "ring/nodes.csv").write_text(nodes, "utf-8")
        (tmp_path / "ring/edges.csv").write_text(edges, "utf-8")
        return tmp_path / "ring"

    return write


@pytest.fixture
def load(write, caplog):
    caplog.set_level(logging.INFO, "attngraph")
    return lambda nodes=NODES, edges=EDGES, **options: ac.load_dataset(write(nodes, edges), **options)


def warnings_in(caplog):
    return "\n".join(record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING)


@pytest.fixture
def any_size_is_usual(monkeypatch):
    """For tests of how large numbers are read, which expect no other warning."""
    monkeypatch.setattr("attention_capture.builtin.datasets.features._USUAL_SIZE", np.inf)


def labels_of(data):
    return data.named(data.labels).tolist()


EDGE_LISTS = {
    "SNAP, with spaces": lines(RING, " "),
    "SNAP, with comments": "# Directed graph: ring.txt\n# FromNodeId\tToNodeId\n" + lines(RING, "\t"),
    "SNAP's MUSAE": "id_1,id_2\n" + lines(RING),
    "Geom-GCN": "node_id\tnode_id\n" + lines(RING, "\t"),
    "aligned": "".join(f"{source:4} {target:4} \n" for source, target in RING),
    "spaces and a header": "source target\n" + lines(RING, " "),
    "no header": lines(RING),
    "Excel's hint": "sep=;\nsource;target\n" + lines(RING, ";"),
    "floats": "source,target\n" + lines(np.array(RING, float)),
    "savetxt": "".join(f"{source:.18e} {target:.18e}\n" for source, target in RING),
    "two files joined": "source,target\n" + lines(RING[:5]) + "source,target\n" + lines(RING[5:]),
    "target first": "target,source\n" + lines(pair[::-1] for pair in RING),
}


@pytest.mark.parametrize("form", EDGE_LISTS)
def test_edge_lists_as_they_are_shipped(load, caplog, form):
    assert list(map(tuple, load(edges=EDGE_LISTS[form]).edges.T)) == RING
    assert not warnings_in(caplog)


@pytest.mark.parametrize("form", EDGE_LISTS)
def test_import_and_recover_read_the_same_lists(attngraph, write, tmp_path, form):
    np.save("ring.npy", np.roll(np.eye(COUNT), 3, axis=1))
    edges = write(edges=EDGE_LISTS[form]) / "edges.csv"
    attngraph("import", "ring.npy", "--edges", edges, "-o", "run.h5")
    assert list(zip(*netsci.load("run.h5").graph().adjacency().nonzero(), strict=True)) == RING
    attngraph("recover", "run.h5", "--truth", edges, "-o", "heads.csv")
    assert pd.read_csv("heads.csv").f1.tolist() == [1]


@pytest.mark.parametrize(
    ("edges", "options", "warning"),
    [
        ("citing,cited\n" + lines(RING), {}, "edges from 'citing' to 'cited'"),
        (lines((*pair, 0.5) for pair in RING), {}, "first two columns are read as source and target"),
        (lines((9, *pair) for pair in RING), {"edge_columns": "column_2,column_3"}, ""),
        ("w,b,a\n" + lines((9, b, a) for a, b in RING), {"edge_columns": ["a", "b"]}, ""),
        ("0,1\n" + lines(RING), {"edge_columns": "0,1"}, ""),
        ("source,target,w\n" + lines((*p, p[0] or "heavy") for p in RING), {}, "line 2: w 'heavy' is not a"),
    ],
)
def test_other_edge_columns(load, caplog, edges, options, warning):
    assert list(map(tuple, load(edges=edges, **options).edges.T)) == RING
    assert warning in warnings_in(caplog) and bool(warning) == bool(warnings_in(caplog))


def test_a_first_line_that_may_be_pandas_header_is_pointed_out(load, caplog):
    assert load(edges="0,1\n" + lines(RING)).edges.shape[1] == COUNT + 1
    assert 'pass `edge_columns="0,1"`' in warnings_in(caplog)


def test_ids_with_a_fraction_of_zero_stay_as_typed(load):
    data = load(table(id=np.arange(COUNT, dtype=float), label=CLASSES))
    assert (list(map(tuple, data.edges.T)), data.node_data["name"][3]) == (RING, "3.0")


def test_geom_gcns_files_give_the_benchmark(data_root, write):
    raw = data_root / "WebKB/texas/raw"
    folder = write(
        *((raw / f"out1_{name}.txt").read_text() for name in ("node_feature_label", "graph_edges"))
    )
    (folder / "edges.csv").rename(folder / "edges.txt")
    own, published = ac.load_dataset(folder), ac.load_dataset("texas", data_root)
    np.testing.assert_array_equal(own.features.toarray(), published.features.toarray())
    assert (own.edges.tolist(), labels_of(own)) == (published.edges.tolist(), labels_of(published))


@pytest.mark.parametrize(
    ("separator", "size", "other", "decimal", "expected", "warning"),
    [
        (";", "1,101", 2, None, 1.101, "is read as a decimal"),
        (";", "1,101", "0,5", None, 1.101, ""),
        (";", "1,101", 2, ",", 1.101, ""),
        (";", "1,101", 2, ".", 1101, ""),
        (";", "1.101", "0,5", ",", 1101, ""),
        (";", "1.101", 2, None, 1.101, "is read as a decimal"),
        (";", "12 345,5", 2, ",", 12345.5, ""),
        (",", '"1,234.5"', 2, ".", 1234.5, ""),
        (",", "1.101", 2, None, 1.101, ""),
        (",", "\u22120.5", 2, None, -0.5, ""),
    ],
)
@pytest.mark.usefixtures("any_size_is_usual")
def test_decimal_marks(load, caplog, separator, size, other, decimal, expected, warning):
    data = load(table(separator, label=CLASSES, size=[size] * COUNT, other=[other] * COUNT), decimal=decimal)
    assert data.features[0, 0] == pytest.approx(expected)
    assert warning in warnings_in(caplog) and bool(warning) == bool(warnings_in(caplog))


def with_cells(cells, default="x"):
    return [cells.get(row, default) for row in range(COUNT)]


@pytest.mark.parametrize(
    ("nodes", "options", "message"),
    [
        (
            table("\t", label=CLASSES, size=["1,101"] * COUNT),
            {},
            "line 2: size '1,101' may be a .* `decimal=",
        ),
        (table(";", label=CLASSES, a=["1.101"] * COUNT, b=["0,5"] * COUNT), {}, "a '1.101' may be a decimal"),
        (table(";", label=CLASSES, a=["1,101"] * COUNT, b=["0.5"] * COUNT), {}, "a '1,101' may be a decimal"),
        (table(label=CLASSES, size=["0.5"] * COUNT), {"decimal": ","}, "size '0.5' is not a plain number"),
        (
            table(label=CLASSES, year=with_cells({4: "?"}, 1990)),
            {},
            r"line 6: year '\?' .* `feature_columns=`",
        ),
        (table(label=CLASSES, year=with_cells({4: "#REF!"}, 1990)), {}, "line 6: year '#REF!' is missing"),
        (table(label=CLASSES, note=CLASSES), {"feature_columns": "note"}, "note 'a' is not a plain number"),
        (table(label=CLASSES, note=with_cells({4: '"a', 6: 'b"'})), {}, "line 6: a quote runs on to line 8"),
        (table(label=CLASSES, note=with_cells({4: '"a', 6: '"b'})), {}, "line 6: a quote runs on to line 8"),
        (table(label=CLASSES, note=with_cells({4: '"a'})), {}, "line 6: a quote is never closed"),
        (table(x=range(COUNT), y=[0, 1] * 10, category=CLASSES), {}, "name one of .* with `label_column=`"),
        (table(x=range(COUNT), y=[0.5, 1.5] * 10, side=CLASSES), {}, "name one of .* with `label_column=`"),
        (NODES.replace("id", "paper"), {}, "name the right one with `id_column=`"),
        (NODES, {"label_column": "colour"}, "has no column 'colour', only 'id', 'label'"),
        (NODES, {"feature_columns": "label"}, "cannot be a feature"),
        (NODES, {"label_column": "id"}, "need a column each"),
    ],
)
def test_what_is_ambiguous_names_its_option(load, nodes, options, message):
    with pytest.raises(ac.AttngraphError, match=message):
        load(nodes, **options)


def test_a_cell_may_hold_a_line_break(load, caplog):
    data = load(table(label=CLASSES, note=with_cells({4: '"one\ntwo"'})))
    assert (data.size, data.node_data["note"][4]) == (COUNT, "one\ntwo")
    assert "one row of lines 6 to 7" in warnings_in(caplog)


def test_a_bad_cell_outside_the_features_is_kept_as_text(load):
    nodes = table(label=CLASSES, f1=range(COUNT), f2=[7] * COUNT, year=with_cells({4: "?"}, 1990))
    data = load(nodes, feature_columns="f*")
    assert (data.features.toarray()[3].tolist(), data.node_data["year"][4]) == ([3, 7], "?")


def test_raw_counts_as_features_get_a_warning(load, caplog):
    load(table(label=CLASSES, share=np.linspace(-2, 2, COUNT)))
    assert not warnings_in(caplog)
    load(table(label=CLASSES, count=[30] * 10 + [-30] * 10))
    assert "values of about 30." in warnings_in(caplog)


def test_capture_says_what_it_took_and_takes_what_it_is_told(attngraph, write):
    nodes = table(x=range(COUNT), y=[0, 1] * 10, label=range(COUNT), category=["a", "b", "b", "?"] * 5)
    nodes = lines(
        zip(nodes.replace("id", "paper").split(), ["fold", *["train"] * 10, *["test"] * 10], strict=True)
    )
    done = attngraph(
        *("capture", write(nodes, "u v w\n" + lines(((*pair, 1) for pair in RING), " ")), "-o", "runs"),
        *(
            "--id-column",
            "paper",
            "--label-column",
            "category",
            "--split-column",
            "fold",
            "--unlabelled",
            "?",
        ),
        *("--feature-columns", "x,y", "--edge-columns", "u,v", "--variant", "sl", "--epochs", 2),
    )
    assert "the column 'category', with classes a (5), b (10); 5 of 20 nodes are unlabelled" in done.err
    assert "features are x, y" in done.err and "8 train, 0 val, 7 test" in done.err
    run = netsci.load("runs/ring-sl-1L1H-seed0.h5")
    found = netsci.node_table(run.graph())
    assert (list(found.label[:4]), list(found.input_label)) == (["a", "b", "b", ""], list(range(COUNT)))
    assert set(run.provenance["scores"]) == {"train_accuracy", "test_accuracy"}
    assert [
        attngraph(*words, "runs").status for words in (["verify"], ["report"], ["report", "-o", "a.html"])
    ] == [0] * 3


def test_table_options_are_refused_where_they_do_nothing(attngraph):
    np.save("a.npy", np.eye(3))
    for words in (["capture", "planted"], ["capture", "planted", "--nodes", 50], ["import", "a.npy"]):
        done = attngraph(*words, "--label-column", "side", "-o", "out.h5")
        assert (done.status, "--label-column does not apply" in done.err) == (2, True)


@pytest.mark.parametrize(
    ("columns", "features", "warning"),
    [
        ({"y": [0, 1] * 10, "size": range(COUNT)}, [3], "'y' looks like a second label"),
        ({"y": [0, 1, 1, 1] * 5, "size": range(COUNT)}, [3], "'y' looks like a second label"),
        ({"x": range(COUNT), "y": [0, 1] * 10}, [3], "'y' looks like a second label"),
        ({"x": range(COUNT), "y": [5, 6, 7, 8] * 5}, [3, 8], ""),
        ({"class": [1, 2, 3, 3] * 5}, [3], "'class' is named like a label, and is used as a feature"),
        ({"code": [4, 9] * 10}, [9], "'code' gives the label away"),
    ],
)
@pytest.mark.usefixtures("any_size_is_usual")
def test_a_second_label_does_not_become_a_feature_in_silence(load, caplog, columns, features, warning):
    assert load(table(label=CLASSES, **columns)).features.toarray()[3].tolist() == features
    assert warning in warnings_in(caplog) and bool(warning) == bool(warnings_in(caplog))


@pytest.mark.parametrize(
    ("typed", "unlabelled", "expected", "warning"),
    [
        ("-1 0 1 1", None, [-1, 0, 1, 1], '-1 is read as no label; if it is a class, pass `unlabelled=""`'),
        ("-1 0 1 1", "", ["-1", "0", "1", "1"], ""),
        ("-1 0 1 1", -1, [-1, 0, 1, 1], ""),
        ("-1 +1 1 -1.0", None, ["-1", "+1", "+1", "-1"], ""),
        ("0 1 2 2.0", "0", [-1, 1, 2, 2], ""),
        ("-100 0 1 1", None, ["-100", "0", "1", "1"], "negative labels are taken as classes"),
        ("NA EU AS AS", None, ["NA", "EU", "AS", "AS"], "'NA' is taken as a class"),
        ("NA EU ? AS", "NA,?", ["", "EU", "", "AS"], ""),
        ("#REF! 0 1 1", None, [-1, 0, 1, 1], "line 2: label '#REF!' is a spreadsheet's error, as are 4 more"),
        ("a b #N/A b", None, ["a", "b", "", "b"], "line 4: label '#N/A' is a spreadsheet's error"),
        ("cat Cat dog dog.", None, ["cat", "Cat", "dog", "dog."], "'cat' and 'Cat', 'dog' and 'dog.'"),
        ("\xe9 e\u0301 b b", None, ["\xe9", "e\u0301", "b", "b"], r"'\xe9' and 'e\u0301'"),
        ("1.5 15 b b", None, ["1.5", "15", "b", "b"], ""),
    ],
)
def test_labels(load, caplog, typed, unlabelled, expected, warning):
    assert labels_of(load(table(label=typed.split() * 5), unlabelled=unlabelled)) == expected * 5
    assert warning in warnings_in(caplog) and bool(warning) == bool(warnings_in(caplog))


def test_arrays_with_labels_of_either_sign_and_no_validation_mask(tmp_path):
    is_train = np.arange(COUNT) < 10
    arrays = {
        "y": [-1, 1] * 10,
        "edge_index": np.transpose(RING),
        "train_mask": is_train,
        "test_mask": ~is_train,
    }
    np.savez(tmp_path / "ring.npz", **arrays)
    data = ac.load_dataset(tmp_path / "ring.npz")
    assert (labels_of(data), list(data.split(0))) == (["-1", "1"] * 10, ["train"] * 10 + ["test"] * 10)


def test_graphml_takes_the_same_options(tmp_path):
    network = networkx.DiGraph()
    network.add_nodes_from((node, {"side": CLASSES[node], "title": f"t{node}"}) for node in range(COUNT))
    network.add_edges_from(RING)
    networkx.write_graphml(network, tmp_path / "ring.graphml")
    data = ac.load_dataset(tmp_path / "ring.graphml", label_column="side", id_column="title")
    assert (labels_of(data), data.node_data["name"][3], list(map(tuple, data.edges.T))) == (
        CLASSES,
        "t3",
        RING,
    )


def test_import_takes_no_coordinate_for_a_label(write):
    nodes = write(table(x=range(COUNT), y=[0, 1] * 10, category=CLASSES)) / "nodes.csv"
    assert "label" not in netsci.import_attention(np.eye(COUNT), nodes=nodes).graph().node_data
    named = netsci.import_attention(np.eye(COUNT), nodes=nodes, label_column="category")
    assert named.graph().node_data["label"].tolist() == CLASSES


def test_a_truth_with_unclear_ends_is_refused(attngraph, write):
    netsci.from_arrays([np.eye(COUNT)]).save("run.h5")
    edges = write(edges=lines((0, *pair) for pair in RING)) / "edges.csv"
    assert "may be the sample" in attngraph("recover", "run.h5", "--truth", edges).err
    write(edges="sample,source\n" + lines(RING))
    assert "needs the columns 'source' and 'target'" in attngraph("recover", "run.h5", "--truth", edges).err
