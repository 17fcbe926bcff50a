import io

import igraph
import networkx
import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

import attention_capture as ac
import netsci

NODES = """id,label,split,size,age
007,cat,train,0.5,1
7,dog,train,-1.25,2
NA,cat,val,2,3
Zoë,dog,val,0,4
a b,cat,test,1,5
#5,dog,test,3,6
alone,,,1,7
"""
EDGES = "source,target\n007,7\n007,7\nNA,007\nZoë,a b\n#5,NA\n"
NAMES = ["007", "7", "NA", "Zoë", "a b", "#5", "alone"]
PAIRS = [[0, 2, 3, 5], [1, 0, 4, 2]]


def folder_of(tmp_path, nodes=NODES, edges=EDGES):
    (tmp_path / "pets").mkdir(exist_ok=True)
    for name, text in (("nodes", nodes), ("edges", edges)):
        (tmp_path / "pets" / f"{name}.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return tmp_path / "pets"


def assert_pets(data):
    assert (data.node_data["name"].tolist(), data.edges.tolist()) == (NAMES, PAIRS)
    assert data.named(data.labels).tolist() == ["cat", "dog"] * 3 + [""]
    assert data.split(3).tolist() == ["train", "train", "val", "val", "test", "test", ""]
    assert sorted(data.features.toarray()[1]) == [-1.25, 2]


def header(change):
    return lambda text: change(text.partition("\n")[0]) + "\n" + text.partition("\n")[2]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", "\n\n"),
        lambda text: "# made by hand, in 2024\n" + text + "# the end, at last\n",
        lambda text: text.replace(",", ", "),
        lambda text: '"' + text.replace(",", '","').replace("\n", '"\n"')[:-1],
        header(str.upper),
    ],
)
def test_tables_as_people_save_them(tmp_path, saved):
    assert_pets(ac.load_dataset(folder_of(tmp_path, saved(NODES), saved(EDGES))))


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"edges": "# note\n" + EDGES + "\n7,07\n"}, r"edges.csv, line 9: target '07' is not a node"),
        ({"nodes": NODES + "7,cat,test,1,1\n"}, r"line 9: id '7' comes twice"),
        ({"nodes": NODES.replace("0.5", "")}, r"line 2: size '' is missing"),
        ({"nodes": NODES.replace("0.5", '"1,234.5"')}, r"line 2: size .* is not a plain number"),
        ({"nodes": NODES.replace("val,0", "later,0")}, r"line 5: split 'later' is not train"),
        ({"nodes": NODES.replace("test", "val")}, r"no labelled node is in test"),
        ({"nodes": "My pets\n" + NODES}, r"Line 1 is read as the header: if it is a title"),
        ({"nodes": "\nMy pets,,,,\n" + NODES}, r"Line 2 is read as the header: if it is a title"),
        ({"nodes": NODES + "Total,,,6.25,28\n"}, r"line 9: id 'Total' looks like a row of totals"),
        ({"nodes": NODES + "Zoe\u0308,dog,val,0,4\n"}, r"line 9: .* comes twice"),
        ({"nodes": NODES.replace("0.5", "1e39")}, r"line 2: size '1e39' is missing or too large"),
        ({"nodes": NODES.encode("latin-1")}, r"not UTF-8"),
        ({"edges": "a,b,c\n007,7,1\n"}, r"has 'a', 'b', 'c': name the two with `edge_columns=`"),
    ],
)
def test_a_wrong_table_names_the_place_and_cause(tmp_path, tables, message):
    with pytest.raises(ac.AttngraphError, match=message):
        ac.load_dataset(folder_of(tmp_path, **tables))


def test_an_accent_matches_in_either_unicode_form(tmp_path):
    assert_pets(ac.load_dataset(folder_of(tmp_path, edges=EDGES.replace("Zoë", "Zoe\u0308"))))


def test_a_node_called_total_is_kept_if_it_has_an_edge(tmp_path):
    folder = folder_of(tmp_path, NODES + "Total,cat,test,1,1\n", EDGES + "Total,7\n")
    assert ac.load_dataset(folder).node_data["name"].tolist() == [*NAMES, "Total"]


def test_mask_columns_are_the_split_and_no_features(tmp_path):
    table = pd.read_csv(io.StringIO(NODES), dtype=str, na_filter=False)
    split = table.pop("split")
    table = table.assign(**{f"{part}_mask": split == part for part in ("train", "val", "test")})
    assert_pets(ac.load_dataset(folder_of(tmp_path, table.to_csv(index=False))))


def test_a_comment_that_could_be_a_row_is_pointed_out(attngraph, tmp_path):
    folder = folder_of(tmp_path, NODES + "# 1,cat,test,1,1\n")
    assert "line 9 is read as a comment" in attngraph("capture", folder, "--epochs", 0, "-o", "runs").err


def test_ids_stay_as_typed_from_capture_to_export(attngraph, tmp_path):
    done = attngraph("capture", folder_of(tmp_path), "--epochs", 2, "-o", "runs")
    assert (done.status, done.out) == (0, "runs: 5 trained\n")
    run = "runs/pets-sl-1L1H-seed0.h5"
    table = pd.read_csv(
        io.StringIO(attngraph("nodes", run, "--format", "csv").out), dtype=str, na_filter=False
    )
    assert (list(table.name), set(table.prediction) - {"cat", "dog"}) == (NAMES, set())
    attngraph("export", run, "-o", "graph.graphml")
    exported = igraph.read("graph.graphml")
    assert exported.vs["name"] == NAMES
    assert exported.es[exported.get_eid("NA", "007")]["in_input_graph"]
    assert attngraph("verify", run).status == 0


def test_graphml_from_networkx_and_from_igraph(tmp_path):
    nodes = pd.read_csv(io.StringIO(NODES), dtype={"id": str}, na_filter=False)
    network = networkx.DiGraph()
    network.add_nodes_from(nodes.set_index("id").to_dict("index").items())
    network.add_edges_from(np.array(NAMES)[np.transpose(PAIRS)].tolist())
    networkx.write_graphml(network, tmp_path / "one.graphml")
    attributes = nodes.rename(columns={"id": "name"}).to_dict("list")
    igraph.Graph(7, np.transpose(PAIRS), True, vertex_attrs=attributes).write(str(tmp_path / "other.graphml"))
    for name in ("one", "other"):
        assert_pets(ac.load_dataset(tmp_path / f"{name}.graphml"))


def test_a_pyg_data_object_keeps_its_split(tmp_path):
    masks = {f"{part}_mask": torch.arange(7) // 2 == n for n, part in enumerate(("train", "val", "test"))}
    data = Data(torch.randn(7, 3), torch.tensor(PAIRS), y=torch.tensor([3, 8, 3, 8, 3, 8, -1]), **masks)
    table = netsci.node_table(
        netsci.load(ac.capture(data, ac.Config(variant="sl", epochs=1), tmp_path)).graph()
    )
    assert (list(table.label), list(table.split[1::2])) == (data.y.tolist(), ["train", "val", "test"])
    assert set(table.prediction) <= {3, 8}


def test_platonovs_filtered_chameleon(data_root):
    [path] = data_root.rglob("chameleon_filtered.npz")
    data, raw = ac.load_dataset(path), np.load(path)
    assert (data.size, data.edges.shape[1]) == (890, 2 * 8854)  # the paper's counts
    np.testing.assert_array_equal(data.split(4) == "test", raw["test_masks"][4])


@pytest.mark.parametrize(
    ("name", "listed", "count"),
    [
        ("toy", [[0, 1], [2, 1], [3, 3]], 5),
        ("toy_undirected", [[0, 1], [2, 1]], 4),
        ("toy_directed", [[0, 1], [2, 1]], 2),
        ("toy", [[0, 1], [1, 0], [2, 1]], 3),
    ],
)
def test_platonovs_edges_go_both_ways_only_in_undirected_files(tmp_path, name, listed, count):
    np.savez(tmp_path / f"{name}.npz", node_labels=np.arange(4) % 2, edges=listed)
    assert ac.load_dataset(tmp_path / f"{name}.npz").edges.shape[1] == count
