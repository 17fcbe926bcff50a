"""Published figures, and the paper's protocol written out in NumPy."""

import io

import igraph
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import netsci
from attention_capture import load_dataset
from netsci.reproduction.cells import GridCell
from netsci.reproduction.comparison import compare, published


@pytest.mark.parametrize("row", [*published("datasets").itertuples()], ids=lambda row: row.dataset)
def test_the_dataset_statistics_are_the_published_ones(data_root, row):
    data = load_dataset(row.dataset, data_root)
    edges = sparse.csr_array((np.ones(data.edges.shape[1]), data.edges), (data.size,) * 2)
    found = netsci.homophily(netsci.from_arrays([edges], adjacency=edges, labels=data.labels).graph())
    assert (data.size, edges.nnz, data.classes) == (row.nodes, row.edges, row.classes)
    for kind, value in vars(found).items():
        assert round(100 * value, 1) == getattr(row, f"{kind}_homophily_percent")


def test_a_platonov_graph_loads_by_name(data_root):
    data = load_dataset("Minesweeper", data_root)
    assert (data.size, data.edges.shape[1], data.classes) == (10_000, 2 * 39_402, 2)


def test_the_untrained_bias_on_cora_scores_what_the_authors_code_gives(attngraph, data_root):
    options = ["--variant", "dlb", "--layers", "1,2", "--epochs", 0, "--encoding", "factored"]
    attngraph("capture", "cora", *options, "--data-root", data_root, "-o", ".")
    table = netsci.metrics(".", only="recovery", threshold="grid")
    assert table.recovery_f1_prior.tolist() == pytest.approx([0.819, 0.392], abs=0.001)


def test_reproduce_follows_the_protocol_and_writes_its_tables(attngraph, data_root, tmp_path):
    narrowed = ["-o", "out", "--dataset", "texas", "--variant", "sc,dlb", "--layers", 2, "--heads", 2]
    done = attngraph("reproduce", *narrowed, "--seeds", 2, "--data-root", data_root)
    assert (done.status, "Seeds: texas 2." in done.out) == (0, True)
    assert netsci.metrics("out/runs", only="self_loops").direction.tolist() == ["out", "out", "in", "in"]
    runs = [netsci.load(path) for path in sorted(tmp_path.glob("out/runs/*dlb*"))]
    layers = np.array([[run.graph(layer=layer).to_numpy() for layer in range(2)] for run in runs])
    truth = np.eye(183, dtype=bool)
    truth[tuple(load_dataset("texas", data_root).edges)] = True

    def f1(first, second):
        candidates = (second @ first >= level for level in np.arange(1000) / 1000)
        kept = min(candidates, key=lambda kept: abs(kept.sum() - truth.sum()))
        return 200 * (kept & truth).sum() / (kept.sum() + truth.sum())

    [cell] = pd.read_csv("out/tables/recovery_f1.csv").itertuples()
    assert cell.value == pytest.approx(f1(*layers.mean(axis=0)))
    assert cell.f1_by_run == pytest.approx(np.mean([f1(*pair) for pair in layers]))
    assert (cell.published, pd.isna(cell.agrees)) == (47.14, True)
    accuracy = pd.read_csv("out/tables/accuracy.csv").set_index("variant").value["dlb"]
    assert accuracy == pytest.approx(
        np.mean([run.provenance["scores"]["test_accuracy_best_val"] for run in runs])
    )
    assert len(list(tmp_path.glob("out/figures/*-2L2H.png"))) == 5
    narrower = attngraph("reproduce", "-o", "out", "--variant", "sc", "--tables-only")
    assert "leave out 2 runs" in narrower.err
    assert not list(tmp_path.glob("out/figures/*"))


@pytest.mark.parametrize(
    ("table", "key", "name", "inside", "outside"),
    [
        ("accuracy", ("texas", "sl", 1, 1), "accuracy", 0.78 - 0.07, 0.78 + 0.071),
        ("accuracy", ("cora", "sc", 1, 1), "accuracy", 0.85 + 0.03, 0.85 - 0.031),
        ("nonneighbor_ratio", ("cora", "dlb", 1, 1), "nonneighbor_ratio", 0.05, 0.051),
        ("nonneighbor_ratio", ("cora", "dl", 1, 1), "nonneighbor_ratio", 1.5, 0.49),
        ("recovery_f1", ("texas", "dlb", 2, 2), "f1", 47.14 + 9.9, 47.14 - 10.1),
        ("recovery_f1", ("texas", "dl", 2, 2), "f1", 4.9, 5),
    ],
)
def test_a_cell_agrees_only_within_its_tolerance(table, key, name, inside, outside):
    statistics = dict.fromkeys(published("datasets"), 0)
    tables = [compare([GridCell(key, {"runs": 10, name: v}, statistics, None)]) for v in (inside, outside)]
    assert [each[table].agrees.tolist() for each in tables] == [[True], [False]]
    assert not tables[0]["datasets"].agrees.any()


def test_molecules_go_from_capture_to_every_command(attngraph, data_root):
    quick = ["capture", "mutag", "--variant", "sat", "--epochs", 1, "--width", 16, "-o", "runs"]
    assert attngraph(*quick).status == attngraph(*quick, "--k", 0, "--positions", "rwpe").status == 0
    assert "split test, not all" in attngraph(*quick, "--split", "all").err
    run = "runs/mutag-sat-k0-rwpe-2L8H-seed0.h5"

    def table(*arguments):
        return pd.read_csv(io.StringIO(attngraph(*arguments, run, "--layer", 1, "--format", "csv").out))

    by_sample, nodes = table("report", "--by", "sample"), table("nodes")
    shares = nodes[nodes.motif].groupby("sample").readout_attention.sum()
    np.testing.assert_allclose(by_sample.motif_share, shares)
    [chosen] = table("report", "--where", "target=1").itertuples()
    assert chosen.motif_share == pytest.approx(shares[by_sample.sample_target == 1].mean())
    assert chosen.samples == (by_sample.sample_target == 1).sum() < 19
    assert "k=0 positions=rwpe" in attngraph("report", "runs", "--by", "config", "--jobs", 1).out
    assert attngraph("plot", "runs", "--sample", 3, "--kind", "molecule", "-o", ".").status == 0
    attngraph("export", run, "--sample", 3, "-o", "graph.graphml")
    assert igraph.read("graph.graphml").vs["name"] == nodes.name[nodes["sample"] == 3].tolist()
    assert {"C", "N", "O", "[CLS]"} <= set(nodes.name)
