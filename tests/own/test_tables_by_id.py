"""Coordinates and true graphs, whose rows name the nodes of a run that exists."""

import igraph
import networkx
import numpy as np
import pandas as pd
import pytest

import netsci
from attngraph_store.user_tables.coordinates import read_coordinates
from netsci.present.figures.native.layouts import skeleton_of

PEOPLE, NUMBERS, ATOMS = ["ann", "bob", "eve"], ["1", "2", "3"], ["C", "C", "O"]
FOLLOWING = 0.85 * np.roll(np.eye(3), 1, axis=1) + 0.05  # 0 -> 1 -> 2 -> 0


def coordinates(folder, text, names, is_wanted=(True, True, True)):
    (folder / "places.csv").write_text(text)
    return read_coordinates(folder / "places.csv", np.array(names, object), np.array(is_wanted)).tolist()


@pytest.mark.parametrize(
    ("names", "text"),
    [
        *((PEOPLE, f"{key},x,y\neve,5,6\nann,1,2\nbob,3.5,4\n") for key in ("id", "Name", "person", "")),
        (PEOPLE, "Y;X;Node ID\n6;5;eve\n\n2;1;ann\n4;3,5;bob\n0;0;zoe\n"),
        (PEOPLE, ",name,x,y\n0,eve,5,6\n1,ann,1,2\n2,bob,3.5,4\n"),
        (PEOPLE, "id,name,x,y\n0,eve,5,6\n1,ann,1,2\n2,bob,3.5,4\n"),
        (PEOPLE, '"",x,y\n1,1,2\n2,3.5,4\n3,5,6\n'),
        (PEOPLE, "x,y\n1,2\n3.5,4\n5,6\n"),
        (NUMBERS, "id,x,y\n3.0,5,6\n1.0,1,2\n2.0,3.5,4\n"),
        (ATOMS, "id,x,y\n2,5,6\n0,1,2\n1,3.5,4\n"),
        (ATOMS, "name,x,y\nC,1,2\nC,3.5,4\nO,5,6\n"),
    ],
)
def test_coordinates_land_on_their_own_nodes(tmp_path, names, text):
    assert coordinates(tmp_path, text, names) == [[1, 2], [3.5, 4], [5, 6]]


def test_coordinates_in_a_data_frame():
    run = netsci.from_arrays([FOLLOWING], node_names=PEOPLE)
    table = pd.DataFrame({"x": [5, 0, 1], "y": 0}, index=["eve", "ann", "bob"])
    for given in (table, table.rename_axis("id").reset_index()):
        assert skeleton_of(run, 0, given).places[:, 0].tolist() == [-2.5, -1.5, 2.5]


@pytest.mark.parametrize("text", ["x,y\n1,2\n3,4\n", "x,y\n,0\n1,2\n3,4\n", "id,x,y\neve,3,4\nbob,1,2\n"])
def test_an_extra_token_needs_no_place(tmp_path, text):
    assert coordinates(tmp_path, text, PEOPLE, (False, True, True)) == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("names", "text", "message"),
    [
        (PEOPLE, "person,x,y\neve,5,6\nan,1,2\nbob,3,4\n", "no row for the node 'ann'"),
        (PEOPLE, "id,x,y\nann,5,6\nann,1,2\nbob,3,4\n", "line 2: id 'ann' comes twice"),
        (PEOPLE, "id,x,y\nann,5,6\neve,,2\nbob,3,4\n", "line 3: x '' is no place"),
        (NUMBERS, "id,x,y\n0,5,6\n1,1,2\n2,3,4\n", "no row for the node '3'"),
        (ATOMS, "name,x,y\nO,5,6\nC,1,2\nC,3,4\n", "names repeat"),
    ],
)
def test_coordinates_that_fit_no_node_are_refused(tmp_path, names, text, message):
    with pytest.raises(netsci.AttngraphError, match=message):
        coordinates(tmp_path, text, names)


@pytest.mark.parametrize(
    ("names", "text"),
    [
        (["2", "0", "1"], "source,target\n2,0\n0,1\n1,2\n"),
        (["0", "2", "1"], "source,target\n0,2\n2,1\n1,0\n"),
        (NUMBERS, "source_index,target_index\n0,1\n1,2\n2,0\n"),
        (NUMBERS, "source,target,source_name,target_name\n0,1,1,2\n1,2,2,3\n2,0,3,1\n"),
        (PEOPLE, "ann bob\nbob eve\neve ann\n"),
        (PEOPLE, "From;To\n0;1\n1;2\n2;0\n"),
        (["1", "1", "0"], "source,target\n0,1\n1,2\n2,0\n"),
    ],
)
def test_a_truth_holds_ids_or_else_indices(attngraph, tmp_path, names, text):
    netsci.from_arrays([FOLLOWING], node_names=names).save("run.h5")
    (tmp_path / "true.csv").write_text(text)
    done = attngraph("recover", "run.h5", "--truth", "true.csv", "-o", "scores.csv")
    assert (done.status, pd.read_csv("scores.csv")["f1"][0]) == (0, 1)


def test_graphs_in_python_are_matched_by_their_ids():
    run, pairs = netsci.from_arrays([FOLLOWING], node_names=[3, 2, 1]), [(1, 3), (2, 1), (3, 2)]
    named = igraph.Graph([(0, 2), (1, 0), (2, 1)], directed=True, vertex_attrs={"name": NUMBERS})
    for truth in (pd.DataFrame(pairs, columns=["source", "target"]), networkx.DiGraph(pairs), named):
        assert netsci.head_recovery(run, truth).heads["f1"][0] == 1
    named.vs[1]["name"] = "two"
    with pytest.raises(netsci.UsageError, match="'two' names no one node"):
        netsci.head_recovery(run, named)


def test_a_truth_with_only_some_ids_is_refused(attngraph, tmp_path):
    netsci.from_arrays([FOLLOWING], node_names=NUMBERS).save("run.h5")
    (tmp_path / "true.csv").write_text("source,target\n1,2\n2,0\n")
    assert "line 3: target '0' is no node's id" in attngraph("recover", "run.h5", "--truth", "true.csv").err
