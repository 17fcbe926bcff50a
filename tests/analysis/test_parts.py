"""A run of some layers, heads or rows gives what that slice of the whole run gives, or says why not."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import netsci
from attngraph_store.hdf5.reader import read_record
from attngraph_store.hdf5.writer import write_record
from attngraph_store.matrices.matrix import SparseMatrix
from attngraph_store.matrices.on_rows import OnRows
from attngraph_store.matrices.samples import packed_squares
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.priors import Prior
from attngraph_store.records.schema import Layer, Record
from netsci.present.figures.weights import NeighborPanel

SIZE, LAYERS, HEADS = 12, 5, 4
LAST_ROWS = np.arange(SIZE) >= SIZE - 3
TOKENS = list("abcabdabcaba")


def weights(seed=0):
    drawn = np.random.default_rng(seed).random((LAYERS, HEADS, SIZE, SIZE)) ** 6 * np.tri(SIZE)
    return drawn / drawn.sum(-1, keepdims=True)


def whole_file(folder, seed=0, samples=1):
    drawn = np.array([weights(seed + sample) for sample in range(samples)], np.float32)
    bounds = SIZE * np.arange(samples + 1)
    nodes = InputGraph(SIZE * samples, node_data={"name": np.array(TOKENS * samples, object)}, offsets=bounds)
    layers = [
        Layer(f"layer {number}", packed_squares(drawn[:, number].ravel(), bounds, HEADS), Prior("causal"))
        for number in range(LAYERS)
    ]
    write_record(Record(nodes, layers, {"name": "model", "seed": seed}), path := folder / f"whole{seed}.h5")
    return path


def part_of(path, layers=range(LAYERS), heads=range(HEADS), rows=None):
    record, kept = read_record(path), []
    graph = record.graph
    if rows is not None:
        rows = np.resize(rows, graph.size)
        graph = replace(graph, node_data={**graph.node_data, "row_recorded": rows})
    for number, layer in enumerate(record.layers):
        own = list(heads) if number in layers else []
        matrices = [layer.heads[head] if rows is None else OnRows(layer.heads[head], rows) for head in own]
        missing = tuple(head for head in range(HEADS) if head not in own)
        kept.append(
            replace(layer, heads=matrices, missing_heads=missing, prior=layer.prior if own else Prior())
        )
    part = path.with_name(f"part-of-{path.name}")
    write_record(replace(record, graph=graph, layers=kept), part, overwrite=True)
    return part


def measures(table):
    return table.drop(columns=["file", "recorded", "notes"], errors="ignore").reset_index(drop=True)


@pytest.mark.parametrize("samples", [1, 3])
def test_heads_have_the_values_and_the_numbers_of_the_whole_run(samples, tmp_path):
    whole = whole_file(tmp_path, samples=samples)
    part = part_of(whole, [1, 4], [1, 3])
    found, expected = netsci.metrics(part, by="head"), netsci.metrics(whole, by="head")
    expected = expected[expected["layer"].isin([1, 4]) & expected["head"].isin([1, 3])]
    needs_all = [name for name in found if "similarity" in name]
    assert found[needs_all].isna().all(axis=None) and found["notes"].str.contains("every head").all()
    pd.testing.assert_frame_equal(
        *(measures(each.drop(columns=each.filter(like="similarity"))) for each in (found, expected))
    )
    assert set(found["recorded"]) == {"layers 1, 4 of 5; heads 1, 3"}


@pytest.mark.parametrize("samples", [1, 3])
@pytest.mark.parametrize(("layers", "aggregate"), [([1, 4], "mean"), ([2, 3], "product"), ([2], "product")])
def test_the_default_is_the_mean_but_for_chosen_layers_that_follow_each_other(
    layers, aggregate, samples, tmp_path
):
    whole = whole_file(tmp_path, samples=samples)
    part = part_of(whole, layers)
    for layer, used in ((None, "mean"), (layers, aggregate)):
        found = measures(netsci.metrics(part, layer=layer))
        expected = measures(netsci.metrics(whole, layer=layers, aggregate=used))
        if len(layers) == 1:  # which is set against the others of its chain
            found, expected = (each.drop(columns=each.filter(like="layer_sim")) for each in (found, expected))
        pd.testing.assert_frame_equal(found, expected)
        assert netsci.load(part).graph(layer=layer, sample=0).provenance["aggregate"] == used
    by_layer = netsci.metrics(part, by="layer")
    assert by_layer["layer_similarity"].isna().all() and by_layer["head_similarity"].notna().all()


def test_sums_over_rows_are_over_the_recorded_ones_and_all_else_is_null(tmp_path):
    table = netsci.metrics(part_of(whole_file(tmp_path), [3], [2], LAST_ROWS), by="head").iloc[0]
    rows, queries = weights()[3, 2, LAST_ROWS], np.flatnonzero(LAST_ROWS)
    even, received = np.tri(SIZE)[queries] / (queries[:, None] + 1), rows.sum(0)
    is_earlier = np.equal.outer(TOKENS, TOKENS)[queries] & (np.arange(SIZE) < queries[:, None])
    expected = {
        "self_loop_mass": rows[range(3), queries].mean(),
        "self_loop_mass_prior": (1 / (queries + 1)).mean(),
        "row_entropy": -np.where(rows > 0, rows * np.log(rows + 1e-300), 0).sum(1).mean(),
        "row_entropy_prior": np.log(queries + 1).mean(),
        "first_share": rows[:, 0].mean(),
        "previous_share": rows[range(3), queries - 1].mean(),
        "duplicate_share": (rows * is_earlier).sum(1).mean(),
        "induction_share": (rows * np.roll(is_earlier, 1, 1)).sum(1).mean(),
        "uniform_distance": np.abs(rows - even).sum(1).mean() / 2,
        "row_diversity": np.abs(rows - rows.mean(0)).sum(1).mean() / 2,
        "top_node": received.argmax(),
        "top10_share": np.sort(received)[-10:].sum() / 3,
        "gini": np.abs(received - received[:, None]).sum() / (2 * SIZE * 3),
    }
    assert table[list(expected)].tolist() == pytest.approx(list(expected.values()), abs=1e-6)
    others = (
        "reference_nodes",
        "reference_node_names",
        "reference_share",
        "top_node_name",
        "pattern",
        "role",
    )
    measured = table["self_loop_mass":"estimated"].iloc[:-1].dropna().index
    assert {name.removesuffix("_prior") for name in measured} <= {*expected, *others}
    assert "it needs every row" in table["notes"]


@pytest.mark.parametrize(
    "measure",
    [
        netsci.pagerank,
        netsci.hubs_and_authorities,
        netsci.communities,
        netsci.spectrum,
        netsci.stable_rank,
        netsci.modularity_null,
        netsci.reciprocity,
        lambda graph: netsci.score_partition(graph, np.arange(SIZE) // 6),
        lambda graph: netsci.similarity([graph, graph.prior]),
        lambda graph: netsci.pagerank(graph.without([0])),
        lambda graph: netsci.pagerank(graph.prior),
    ],
)
def test_measures_of_the_whole_matrix_refuse_some_rows(measure, tmp_path):
    with pytest.raises(netsci.UndefinedError, match="it needs every row"):
        measure(netsci.load(part_of(whole_file(tmp_path), rows=LAST_ROWS)).graph(layer=1))


@pytest.mark.parametrize(
    ("part", "reason"),
    [
        ({"layers": [1, 3]}, "not recorded"),
        ({"heads": [0, 2]}, "only some heads"),
        ({"rows": LAST_ROWS}, "only the rows of some queries"),
    ],
)
def test_what_goes_from_layer_to_layer_is_refused(part, reason, tmp_path):
    run = netsci.load(part_of(whole_file(tmp_path), **part))
    for call in (
        lambda: run.graph(aggregate="product"),
        lambda: run.graph(aggregate="product", layer=[1, 3]),
        lambda: run.graph(aggregate="rollout"),
        lambda: netsci.metrics(run, aggregate="product"),
        lambda: netsci.routes(run, 11, 0),
        lambda: netsci.persistence(run),
        lambda: netsci.layer_communities(run),
        run.to_igraph,
    ):
        with pytest.raises(netsci.UsageError, match=reason):
            call()
    for function in (netsci.verify, netsci.explain, netsci.find_circuit):
        with pytest.raises(netsci.UsageError, match="needs all of the model's attention"):
            function(run, None)


def test_asking_for_what_was_not_recorded_names_what_was(tmp_path, attngraph):
    part = part_of(whole_file(tmp_path), [1, 2, 4], [1, 3])
    assert (
        "layer 0 was not recorded: this run has layers 1-2, 4" in attngraph("nodes", part, "--layer", 0).err
    )
    assert "that layer has heads 1, 3" in attngraph("nodes", part, "--layer", 4, "--head", 0).err
    assert "layers are 0 to 4" in attngraph("nodes", part, "--layer", 5).err
    report = json.loads(attngraph("report", part, "--layer", "1,4", "--format", "json").out)
    assert report[0]["aggregated_layers"] == "1,4"
    with pytest.raises(netsci.UsageError, match="layers 0, 3-4 were not recorded"):
        netsci.metrics(part_of(part.with_name("whole0.h5"), [1, 2]), aggregate="product")


@pytest.mark.parametrize("part", [{"layers": [2, 3]}, {"layers": [1, 4], "heads": [3], "rows": LAST_ROWS}])
def test_the_commands_need_no_options(part, tmp_path, attngraph):
    files = [part_of(whole_file(tmp_path, seed), **part) for seed in (0, 1)]
    for command in (["report", files[0], "-o", "page.html"], ["compare", *files], ["stability", *files]):
        done = attngraph(*command, "--jobs", 1)
        assert done.status == 0, done.err
    assert "the run holds only layers" in (tmp_path / "page.html").read_text("utf-8")


@pytest.mark.parametrize("rows", [1, 4])
def test_a_report_says_when_the_rows_are_too_few_to_beat_luck(rows, tmp_path, attngraph):
    part = part_of(whole_file(tmp_path), rows=np.arange(SIZE) >= SIZE - rows)
    assert ("So few rows" in attngraph("report", part, "--jobs", 1).out) == (rows == 1)


def test_a_few_rows_of_a_long_text_are_not_missed_by_those_who_draw_rows(tmp_path):
    size, rows = 20_000, np.arange(20_000)
    heads = [sparse.csr_array((np.ones(size), (rows, 0 * rows + key)), (size, size)) for key in (7, 7, 7, 9)]
    layer = Layer("layer", [SparseMatrix.from_scipy(head) for head in heads])
    write_record(Record(InputGraph(size), [layer] * 2), whole := tmp_path / "long.h5")
    part = part_of(whole, heads=[0, 3], rows=rows >= size - 8)
    assert netsci.head_roles(part, layer=1)["nearest_distance"].tolist() == [1, 1]
    assert netsci.layer_profile(part).findings == {"reference nodes": [0, 1]}


def test_a_figure_does_not_count_missing_rows_as_zeros(tmp_path):
    whole = netsci.from_arrays([np.full((HEADS, SIZE, SIZE), 1 / SIZE)], adjacency=np.eye(SIZE, k=1))
    panel = NeighborPanel.of(netsci.load(part_of(whole.save(tmp_path / "even.h5"), rows=LAST_ROWS)).graph())
    assert (panel.neighbors[0], panel.others[0], panel.neighbors.sum(), panel.others.sum()) == (0, 0, 5, 31)


def test_samples_are_averaged_over_those_that_hold_a_row(tmp_path):
    rows = np.append(np.arange(SIZE) >= 10, np.arange(SIZE) >= 11)
    mean = netsci.average_samples(part_of(whole_file(tmp_path, samples=2), [2], [3], rows))
    graph, own = mean.graph(layer=2, head=3), [weights(seed)[2, 3] for seed in (0, 1)]
    np.testing.assert_allclose(graph.to_numpy()[10:], [own[0][10], (own[0][11] + own[1][11]) / 2], atol=1e-6)
    assert not graph.to_numpy()[:10].any() and not graph.prior.to_numpy()[:10].any()


def test_runs_that_hold_other_parts_are_neither_pooled_nor_compared(tmp_path):
    wholes = [whole_file(tmp_path, seed) for seed in range(4)]
    parts = [part_of(path, [1], rows=LAST_ROWS) for path in wholes[:2]]
    mean = netsci.average_runs(parts).graph(layer=1, head=2).to_numpy()
    np.testing.assert_allclose(mean, (weights(0) + weights(1))[1, 2] / 2 * LAST_ROWS[:, None], atol=1e-6)
    others = [part_of(path, [1], rows=LAST_ROWS[::-1]) for path in wholes[2:]]
    assert netsci.metrics([*parts, *others], by="config", only="self_loops")["runs"].tolist() == [2, 2]
    with pytest.raises(netsci.UsageError, match="different parts"):
        netsci.compare(parts, others)
    with pytest.raises(netsci.UsageError, match="different parts"):
        netsci.average_runs([parts[0], others[0]])


def test_parts_of_one_size_are_told_apart(tmp_path):
    first, second = (whole_file(tmp_path, seed) for seed in range(2))
    with pytest.raises(netsci.UsageError, match="as many, but other rows"):
        netsci.compare(part_of(first, rows=LAST_ROWS), part_of(second, rows=LAST_ROWS[::-1]))
    record = read_record(part_of(first, [1, 2], [3]))
    layers = [*record.layers]
    layers[2] = replace(layers[2], missing_heads=(1, 2, 3))
    assert replace(record, layers=layers).part == "layers 1-2 of 5; heads 1.3, 2.0"


@pytest.mark.parametrize("command", ["heads", "layers", "nodes", "stability", "export -o graph.csv"])
def test_a_command_says_that_its_result_is_of_a_part(attngraph, command, tmp_path):
    part = part_of(whole_file(tmp_path), [2, 3])
    assert "of that part: layers 2-3 of 5" in attngraph(*command.split(), part).err


def test_columns_that_need_every_row_share_one_warning(attngraph, tmp_path):
    warnings = attngraph("nodes", part_of(whole_file(tmp_path), [2], rows=LAST_ROWS)).err
    assert warnings.count("needs every row") == 1 and "pagerank" in warnings and "community" in warnings


def test_onsets_do_not_deny_communities_that_the_rows_cannot_show(attngraph, tmp_path):
    record = read_record(part_of(whole_file(tmp_path), [2, 4], rows=LAST_ROWS))
    for step in range(2):
        write_record(
            replace(record, provenance={"name": "model", "epoch": step}), tmp_path / f"step{step}.h5"
        )
    result = attngraph("onsets", *tmp_path.glob("step*.h5"), "--only", "communities")
    assert "communities are not tested in layers 2, 4: it needs every row" in result.err
    assert "communities" not in result.out
