"""The default aggregate: the product, or the mean where that of three or more layers has collapsed."""

import json
from functools import reduce

import igraph
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import softmax

import netsci

UNIFORM, SINK = np.full((12, 12), 1 / 12), np.tile(np.eye(12)[0], (12, 1))
BLOCKS = np.kron(np.eye(3), np.full((4, 4), 0.25))
COLLAPSING, KEEPING = [BLOCKS, BLOCKS, UNIFORM], [BLOCKS] * 3


def chosen(layers, **options):
    return netsci.from_arrays(layers, **options).graph().provenance["aggregate"]


def words(done):
    assert done.status == 0, done.err
    return " ".join(done.out.split())


def test_communities_of_twelve_layers_are_found():
    labels = np.arange(60) % 3
    layers = softmax(
        np.random.default_rng(0).normal(size=(12, 2, 60, 60)) + 2 * (labels[:, None] == labels), -1
    )
    run = netsci.from_arrays(list(layers), labels=labels)
    assert run.graph().to_numpy() == pytest.approx(layers.mean(axis=(0, 1)), abs=1e-6)
    row = netsci.metrics(run).iloc[0]
    assert (row["aggregate"], row.communities, row.community_label_nmi) == ("mean", 3, pytest.approx(1))
    assert "collapsed" in row.notes
    assert netsci.metrics(run, aggregate="product").modularity[0] < 0.01


def test_a_sink_under_a_causal_mask_is_found():
    logits = np.random.default_rng(0).normal(size=(12, 2, 25, 25)) + 4 * (np.arange(25) == 0)
    run = netsci.import_attention(softmax(np.where(np.tri(25), logits, -np.inf), -1), mask="causal")
    assert netsci.reference_nodes(run.graph()).tolist() == [0]
    assert netsci.layer_profile(run).collapsed


def test_a_motif_that_only_the_last_layer_favours_counts():
    motif = np.arange(12) < 4
    layers = [UNIFORM, UNIFORM, np.tile((1 + 3 * motif) / 24, (12, 1))]
    assert chosen(layers, node_data={"motif": motif}) == "mean"


@pytest.mark.parametrize(
    "layers", [[BLOCKS], [BLOCKS, UNIFORM], KEEPING, [UNIFORM] * 3, [SINK] * 4, [SINK, UNIFORM, UNIFORM]]
)
def test_a_short_chain_or_a_product_that_hides_nothing_stays(layers):
    graph = netsci.from_arrays(layers).graph()
    assert graph.provenance["aggregate"] == "product"
    assert graph.to_numpy() == pytest.approx(reduce(lambda earlier, later: later @ earlier, layers))


def test_only_the_chosen_layers_count():
    run = netsci.from_arrays([*KEEPING, UNIFORM])
    assert run.graph().provenance["aggregate"] == "mean"
    assert run.graph(layer=range(3)).provenance["aggregate"] == "product"
    assert set(netsci.metrics(run, by="layer", only="self_loops")["aggregate"]) == {"product"}


def test_a_large_sparse_graph_is_judged_from_some_rows():
    identity = sparse.eye_array(40_000, format="csr")
    assert chosen([identity] * 3) == "product"
    assert chosen([identity, identity[[7] * 40_000], identity]) == "mean"


@pytest.fixture
def mixed_samples():
    """Nineteen samples collapse, and the first does not."""
    samples = np.array([KEEPING] + [COLLAPSING] * 19)
    return netsci.import_attention([samples[:, layer, None] for layer in range(3)])


def test_all_samples_of_a_run_get_one_aggregate(mixed_samples):
    assert mixed_samples.graph(sample=0).provenance["aggregate"] == "mean"
    assert set(netsci.metrics(mixed_samples, by="sample", only="self_loops")["aggregate"]) == {"mean"}
    table = netsci.contrast(mixed_samples, np.arange(20) >= 10, only="self_loops")
    assert table["aggregate"][0] == "mean" and table["second"][0] == pytest.approx(
        (1 / 4 + 1 / 4 + 1 / 12) / 3
    )


def test_all_runs_of_a_table_get_one_aggregate():
    runs = [netsci.from_arrays(layers) for layers in ([BLOCKS, UNIFORM], COLLAPSING)]
    table = netsci.metrics(runs, only="self_loops")
    assert table["aggregate"].tolist() == ["mean", "mean"]
    assert table.self_loop_mass[0] == pytest.approx((1 / 4 + 1 / 12) / 2)
    assert ["collapsed" in notes for notes in table.notes] == [False, True]
    assert set(netsci.stability(runs)["aggregate"]) == {"mean"}
    result = netsci.compare(*runs, only="self_loops")
    assert result.aggregate == "mean" and "Aggregate: mean" in repr(result)
    # The means give the blocks 1/2 and 2/3 of their weight, and blocks are 2/3 away from even rows.
    assert result.between == pytest.approx((2 / 3 - 1 / 2) * 2 / 3, abs=1e-5)


def test_every_command_names_the_aggregate(attngraph):
    netsci.from_arrays(COLLAPSING).save("run.h5")
    text = words(attngraph("report", "run.h5", "--only", "self_loops"))
    assert text.startswith("The product of layers 0-2 has collapsed") and "Aggregate: mean" in text
    assert json.loads(attngraph("report", "run.h5", "--format", "json").out)[0]["aggregate"] == "mean"
    assert "takes the mean" in words(attngraph("report", "run.h5", "--format", "html"))
    assert "Aggregate: mean" in words(attngraph("stability", "run.h5"))
    attngraph("nodes", "run.h5", "-o", "nodes.csv")
    assert set(pd.read_csv("nodes.csv")["aggregate"]) == {"mean"}
    assert "aggregate mean" in attngraph("export", "run.h5", "-o", "run.graphml").err
    assert igraph.Graph.Read_GraphML("run.graphml")["aggregate"] == "mean"


@pytest.mark.parametrize("form", ["text", "html"])
@pytest.mark.parametrize(
    ("layers", "flags", "remedy"),
    [
        (COLLAPSING, [], "All runs take the mean"),
        (COLLAPSING, ["--aggregate", "product"], "--by layer"),
        ([BLOCKS, UNIFORM], [], "--by layer"),
    ],
)
def test_a_study_names_the_runs_that_have_collapsed(attngraph, layers, flags, remedy, form):
    netsci.from_arrays(layers).save("deep.h5")
    netsci.from_arrays([BLOCKS] * len(layers)).save("kept.h5")
    text = words(attngraph("report", "deep.h5", "kept.h5", "--format", form, "--jobs", 1, *flags))
    assert "has collapsed" in text and remedy in text
    assert text.count("it hides layer") == 1 and "Communities: layer" in text
    assert "deep.h5" in text.partition("it hides layer")[0][-30:]


def test_a_figure_of_several_runs_takes_one_aggregate(attngraph, tmp_path):
    netsci.from_arrays(COLLAPSING, adjacency=BLOCKS > 0).save("deep.h5")
    netsci.from_arrays(KEEPING, adjacency=BLOCKS > 0).save("kept.h5")
    attngraph("plot", "deep.h5", "kept.h5", "--kind", "matrices", "--format", "svg", "-o", ".")
    figure = (tmp_path / "matrices.svg").read_text()
    assert figure.count("3L1H, mean") == 2 and "product" not in figure


@pytest.mark.parametrize(("collapsed", "expected"), [(5, "product"), (6, "mean")])
def test_half_of_the_samples_decide_for_all(collapsed, expected):
    samples = np.array([COLLAPSING] * collapsed + [KEEPING] * (12 - collapsed))
    run = netsci.import_attention([samples[:, layer, None] for layer in range(3)], mask="none")
    assert run.graph(sample=0).provenance["aggregate"] == expected
