"""A user's column of any name stays plain data, in files, tables and terminals."""

import io
import json
import sys
from xml.etree import ElementTree

import igraph
import networkx as nx
import numpy as np
import pandas as pd
import pytest

import netsci
from attngraph_cli.output import deliver

WEIGHTS = np.array([[0.5, 0.25, 0.25], [0, 0.5, 0.5], [1, 0, 0]])
OF_GEXF = ["id", "pid", "start", "end", "parents", "viz", "spells", "slices", "key", "weight", "type", "0"]
OURS = ["in_strength", "input_in_strength", "class_label", "node", "layer", "sample", "pagerank"]
NAMES = [*OF_GEXF, *OURS, "self", "a b/c.d", '<&">', "bell\x07", "bell\\x07"]
COLUMNS = {name: [number, number, 100 + number] for number, name in enumerate(NAMES, 5)}


def run_with(columns):
    return netsci.from_arrays([WEIGHTS], labels=[0, 1, 1], node_data=columns)


def gexf_columns(path):
    graph = ElementTree.parse(path).find("{*}graph")
    titles = {each.get("id"): each.get("title") for each in graph.find("{*}attributes[@class='node']")}
    nodes = graph.findall("{*}nodes/{*}node")
    assert graph.get("mode") == "static"
    assert [(node.get("id"), set(node.attrib)) for node in nodes] == [
        (str(number), {"id", "label"}) for number in range(len(nodes))
    ]
    rows = [
        {titles[cell.get("for")]: cell.get("value") for cell in node.find("{*}attvalues")} for node in nodes
    ]
    return pd.DataFrame(rows).to_dict("list")


def graphml_columns(path):
    nodes = igraph.read(str(path)).vs
    return {
        name: [f"{v:g}" if isinstance(v, float) else v for v in nodes[name]] for name in nodes.attributes()
    }


@pytest.mark.filterwarnings("ignore:Could not add vertex ids")
@pytest.mark.parametrize(("suffix", "read"), [("gexf", gexf_columns), ("graphml", graphml_columns)])
@pytest.mark.parametrize("is_unrolled", [False, True])
def test_every_column_arrives_in_a_file(tmp_path, suffix, read, is_unrolled):
    run_with(COLUMNS).save(tmp_path / "run.h5")
    run = netsci.load(tmp_path / "run.h5")
    (run if is_unrolled else run.graph()).export(tmp_path / f"graph.{suffix}")
    found = {name: values[:3] for name, values in read(tmp_path / f"graph.{suffix}").items()}
    for name, values in COLUMNS.items():
        [arrived] = [key for key in found if found[key] == list(map(str, values))]
        assert arrived == name or name not in OF_GEXF
    assert found["class_label" if suffix == "gexf" else "label"] == ["0", "1", "1"]


def test_networkx_reads_the_same_graph_from_gexf(tmp_path):
    run_with({name: COLUMNS[name] for name in OF_GEXF}).graph().export(tmp_path / "graph.gexf")
    network = nx.read_gexf(tmp_path / "graph.gexf")
    np.testing.assert_array_equal(nx.to_numpy_array(network), WEIGHTS)
    assert all([value for _, value in network.nodes(name)] == COLUMNS[name] for name in OF_GEXF)


@pytest.mark.parametrize("form", ["csv", "json"])
def test_every_column_arrives_in_the_table_of_nodes(attngraph, form):
    text = {name: [f"v{value}" for value in values] for name, values in COLUMNS.items()}
    pd.DataFrame({"node_id": list("abc"), **text}).drop(columns="id").to_csv("nodes.csv", index=False)
    np.save("batch.npy", np.stack([WEIGHTS] * 2))
    attngraph("import", "batch.npy", "--axes", "batch", "--nodes", "nodes.csv", "-o", "run.h5")
    out = attngraph("nodes", "run.h5", "--format", form).out
    table = pd.read_csv(io.StringIO(out)) if form == "csv" else pd.DataFrame(json.loads(out))
    assert (list(table["sample"]), list(table.node)) == ([0, 0, 0, 1, 1, 1], [0, 1, 2] * 2)
    assert list(table.in_strength[:3]) == [1.5, 0.75, 0.75]
    found = list(table.to_dict("list").values())
    assert [name for name in text if text[name] * 2 not in found] == ["id"]


@pytest.mark.parametrize("values", [["x", "y", "y"], [5, 5, 7]])
def test_columns_named_like_a_recordings_own_break_no_command(attngraph, values):
    names = "extra_token sequence text token_id token_role node_type motif prediction patch_row patch_column"
    pd.DataFrame({"id": list("abc")} | dict.fromkeys(names.split(), values)).to_csv("nodes.csv", index=False)
    np.save("weights.npy", WEIGHTS)
    attngraph("import", "weights.npy", "--nodes", "nodes.csv", "-o", "run.h5")
    for command in (
        ["nodes"],
        ["report"],
        ["heads"],
        ["routes", "--query", 0, "--key", 1],
        ["report", "-o", "a.html"],
        ["export", "-o", "a.gexf"],
    ):
        assert attngraph(*command, "run.h5").status == 0
    assert netsci.metrics("run.h5").self_loop_mass[0] == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("is_terminal", "shown"), [(True, "name\na\\x1b[2J\\rb\n"), (False, "name\r\na\x1b[2J\rb\r\n")]
)
def test_a_terminal_gets_escape_codes_as_text_and_a_pipe_gets_them_whole(
    capfdbinary, monkeypatch, is_terminal, shown
):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    deliver("name\r\na\x1b[2J\rb\r\n")
    assert capfdbinary.readouterr().out == shown.encode()
