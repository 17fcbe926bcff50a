"""ogbg-ppa and ogbg-code2 on small files in their layout, against OGB's own loader and evaluators."""

import gzip
import pickle
import shutil
import sys
from itertools import pairwise

import numpy as np
import pytest
import torch

import netsci
from attention_capture import Config, GraphSet, capture, grid, load_dataset, rebuild, sweep
from attention_capture.builtin.batches import Batcher
from attention_capture.builtin.datasets import ogb_files, stored_set, subtokens
from attention_capture.builtin.training import many_graphs
from attention_capture.builtin.training.many_graphs import learning_rate_at
from attngraph_store.hdf5.reader import read_record
from attngraph_store.records.reruns import Change
from attngraph_store.support.errors import AttngraphError, UsageError
from benchmarks.ogb_layout import ATTRIBUTES, NAMES, TYPES, write_set

sys.modules.setdefault("outdated", None)  # or ogb asks PyPI for news on import
ogb = pytest.importorskip("ogb.graphproppred")
CPU, SETS = torch.device("cpu"), ["ogbg-ppa", "ogbg-code2"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    write_set(root, "ogbg-ppa", 100, nodes=8)  # some have no edge
    write_set(root, "ogbg-code2", 100, nodes=30)  # some are deeper than 20
    return root


def small(data, **options):
    chosen = {"width": 16, "epochs": 8, "warmup_epochs": 1, "learning_rate": 0.02, "batch_size": 16} | options
    return grid(["sat"], recipe=data.recipe, layers=[1], heads=[2], **chosen)[0]


def by_ogb(root, name, tmp_path):
    copy = shutil.copytree(root / "OGB", tmp_path / "theirs")
    (copy / name.replace("-", "_") / "processed").mkdir()
    return ogb.GraphPropPredDataset(name, copy)


def in_small_chunks(root, name, tmp_path, monkeypatch):
    monkeypatch.setattr(ogb_files, "_ROWS_A_CHUNK", 40)
    shutil.copytree(root / "OGB", tmp_path / "OGB")
    data = load_dataset(name, tmp_path)
    return data, Batcher(data, Config(variant="sat"), CPU)


def test_ppa_has_the_graphs_of_ogbs_loader(root, tmp_path, monkeypatch):
    theirs, whole = by_ogb(root, "ogbg-ppa", tmp_path), load_dataset("ogbg-ppa", root)
    data, batcher = in_small_chunks(root, "ogbg-ppa", tmp_path, monkeypatch)
    assert data.digest == whole.digest
    assert np.flatnonzero(data.split(0) == "val").tolist() == theirs.get_idx_split()["valid"].tolist()
    for sample, (graph, label) in enumerate(zip(theirs.graphs, theirs.labels, strict=True)):
        batch, sums = batcher.take(np.array([sample])), np.zeros((graph["num_nodes"], 7))
        np.add.at(sums, graph["edge_index"][1], graph["edge_feat"])
        np.testing.assert_array_equal(batch.graph.edges, graph["edge_index"])
        np.testing.assert_array_equal(batch.edge_features, graph["edge_feat"])
        np.testing.assert_allclose(batch.features, sums, rtol=1e-6)
        assert batch.targets.tolist() == label.tolist()


def test_code2_has_the_trees_of_ogbs_loader_with_inverse_and_next_token_edges(root, tmp_path, monkeypatch):
    theirs = by_ogb(root, "ogbg-code2", tmp_path)
    data, batcher = in_small_chunks(root, "ogbg-code2", tmp_path, monkeypatch)
    assert max(graph["node_depth"].max() for graph in theirs.graphs) > 20
    for sample, (graph, label) in enumerate(zip(theirs.graphs, theirs.labels, strict=True)):
        batch, tokens = batcher.take(np.array([sample])), np.flatnonzero(graph["node_is_attributed"])
        expected = []
        for is_next, pairs in enumerate([graph["edge_index"].T, pairwise(tokens)]):
            expected += [edge for a, b in pairs for edge in ([a, b, is_next, 0], [b, a, is_next, 1])]
        assert sorted(np.hstack([batch.graph.edges.T, batch.edge_features]).tolist()) == sorted(expected)
        assert (
            batch.features.tolist()
            == np.hstack([graph["node_feat"], graph["node_depth"].clip(0, 20)]).tolist()
        )
        name = ["null"] if label == ["nan"] else label  # OGB's loader takes that name for a missing value
        assert data.names.texts[sample].split() == name
        assert data.names.vocabulary[batch.targets[0]].tolist() == [*name, *["__EOS__"] * 5][:5]
    attributes = batcher.node_data(batch)
    assert attributes["parent"].tolist() == [-1, *graph["edge_index"][0]]
    kinds, texts = graph["node_feat"].T
    assert attributes["name"][texts == 2].tolist() == [
        f"{TYPES[k]} {ATTRIBUTES[2]}" for k in kinds[texts == 2]
    ]


@pytest.fixture(scope="module")
def runs(root, tmp_path_factory):
    sets = {name: load_dataset(name, root) for name in SETS}
    return {name: capture(data, small(data), tmp_path_factory.mktemp("runs")) for name, data in sets.items()}


def test_the_targets_are_learnt_and_scored_as_by_ogbs_evaluators(runs):
    ppa, code = (netsci.load(runs[name]) for name in SETS)
    outcome = {"y_true": ppa.sample_data["target"][:, None], "y_pred": ppa.sample_data["prediction"][:, None]}
    assert ppa.provenance["scores"]["test_accuracy"] == ogb.Evaluator("ogbg-ppa").eval(outcome)["acc"] > 0.7
    true, predicted = ([name.split() for name in code.sample_data[key]] for key in ("target", "prediction"))
    scores, evaluator = code.provenance["scores"], ogb.Evaluator("ogbg-code2")
    assert scores["test_f1"] == evaluator.eval({"seq_ref": true, "seq_pred": predicted})["F1"]
    assert scores["test_f1"] > 0.7 > 0.4 > scores["test_f1_constant"]
    assert set(code.sample_data["target"]) <= set(NAMES)
    assert netsci.metrics(code, only="self_loops").test_score[0] == scores["test_f1"]


def test_our_f1_is_ogbs_and_the_constant_guess_is_the_best_on_the_training_set(monkeypatch):
    rng = np.random.default_rng(0)
    true, predicted = (
        [rng.choice(list("abcdef"), rng.integers(7)).tolist() for _ in range(200)] for _ in "ab"
    )
    expected = ogb.Evaluator("ogbg-code2").eval({"seq_ref": true, "seq_pred": predicted})["F1"]
    assert subtokens.f1_of(map(" ".join, predicted), map(" ".join, true)) == pytest.approx(expected)
    monkeypatch.setattr(subtokens, "_KNOWN_SUBTOKENS", 3)
    names = subtokens.Names.of(["get x", "get x", "get y", "z", "held held held held"], np.arange(5) < 4)
    assert names.constant_guess(np.arange(4)) == "get x"  # 0.625, against 0.5 for "get" and 0.6 for "get x y"
    assert subtokens.decoded(names.encoded()[2:4], names.vocabulary).tolist() == ["get y", "__UNK__"]


@pytest.mark.parametrize("name", SETS)
def test_a_run_is_verified_from_its_file_alone(runs, name, attngraph, tmp_path):
    path = shutil.copy(runs[name], tmp_path)
    attngraph("verify", path)
    run = netsci.load(path)
    scores, table = run.provenance["scores"], run.sample_data
    assert rebuild(path).predict().tolist() == table["prediction"].tolist()
    assert run.verification.accuracy == (table["prediction"] == table["target"]).mean()
    if name == "ogbg-code2":
        assert run.verification.score == pytest.approx(scores["test_f1"])


def test_a_names_influence_and_fall_cover_all_its_subtokens(runs, root):
    model, data = rebuild(runs["ogbg-code2"]), load_dataset("ogbg-code2", root)
    network, embedded = model._batches[0]._model, []
    batch = Batcher(data, small(data), CPU).take(netsci.load(runs["ogbg-code2"]).sample_data["index"][:1])
    with network.layers[0].register_forward_pre_hook(lambda _, a: embedded.append(a[0].requires_grad_())):
        logits = network(batch).view(5, -1)
    [gradient] = torch.autograd.grad(logits.amax(1).sum(), embedded)
    np.testing.assert_allclose(model.influence([0])[0, : len(gradient)], gradient.norm(dim=1), rtol=1e-3)
    silenced = [(0, 0), (0, 1)]
    after, name = model._logits(silenced=silenced)[0].view(5, -1), model.predict()[0].split()
    chosen = list(enumerate(logits.argmax(1)))[: len(name) + 1]
    was, now = (np.prod([each[i].softmax(0)[j].item() for i, j in chosen]) for each in (logits, after))
    outcome = model.outcome(Change(silenced=silenced))
    assert outcome.fall[0] == pytest.approx(was - now, abs=1e-5)
    assert outcome.flipped.tolist() == (model.predict(silenced=silenced) != model.predict()).tolist()


@pytest.mark.parametrize("options", [{"positions": "rwpe", "readout": "cls"}, {"variant": "dlb"}], ids=str)
def test_a_set_on_disk_gives_the_file_that_it_gives_in_memory(root, tmp_path, monkeypatch, options):
    monkeypatch.setattr(stored_set, "_NODES_A_CHUNK", 50)
    stored = pickle.loads(pickle.dumps(load_dataset("ogbg-ppa", root)))
    batches = [Batcher(stored, Config(variant="sat"), CPU).take(np.array([i])) for i in range(stored.samples)]
    graphs = [
        {"x": b.features, "edge_index": b.graph.edges, "edge_attr": b.edge_features, "y": b.targets}
        for b in batches
    ]
    config = Config(**{"variant": "sat", "gnn": "gcne", "width": 8, "heads": 2, "epochs": 1} | options)
    expected = read_record(capture(GraphSet.from_pyg("held", graphs, parts=stored.parts), config, tmp_path))
    monkeypatch.setattr(many_graphs, "PAIRS_SAVED_AT_ONCE", 100)
    found = read_record(capture(stored, config, tmp_path))
    np.testing.assert_array_equal(found.graph.edges, expected.graph.edges)
    for name, array in expected.arrays.items():
        np.testing.assert_allclose(found.arrays[name][...], array[...], atol=1e-6)
    for ours, theirs in zip(found.layers[0].heads, expected.layers[0].heads, strict=True):
        np.testing.assert_allclose(ours.rows(slice(None)), theirs.rows(slice(None)), atol=1e-6)
    assert len(list(tmp_path.iterdir())) == 2


def test_some_graphs_of_a_part_are_saved_alike_for_every_seed_and_scored_on_all(root, tmp_path):
    data = load_dataset("ogbg-ppa", root)
    configs = [small(data, epochs=0), Config(variant="sl", seed=1, epochs=0)]
    one, other = (netsci.load(capture(data, config, tmp_path, split="test:4")) for config in configs)
    whole = netsci.load(capture(data, small(data, epochs=0), tmp_path / "whole", split="test:99"))
    assert one.sample_data["index"].tolist() == other.sample_data["index"].tolist()
    assert (one.samples, whole.samples, set(one.sample_data["split"])) == (4, 10, {"test"})
    assert one.provenance["scores"] == whole.provenance["scores"]
    for wrong in ("test:", "test:0", "test:many"):
        with pytest.raises(UsageError, match="number of graphs"):
            capture(data, small(data), tmp_path, split=wrong)


def test_a_set_is_prepared_once_and_again_if_its_files_change(tmp_path, monkeypatch):
    write_set(tmp_path, "ogbg-ppa", 20)
    first = load_dataset("ogbg-ppa", tmp_path)
    with monkeypatch.context() as patched:
        patched.setattr(stored_set, "_write", None)
        assert load_dataset("ogbg-ppa", tmp_path).digest == first.digest
    (first.folder / "edges").write_bytes(b"cut")
    with pytest.raises(AttngraphError, match="cut short"):
        first.edges_of(np.array([5]))
    assert load_dataset("ogbg-ppa", tmp_path).edges_of(np.array([5]))[0].size
    write_set(tmp_path, "ogbg-ppa", 30)
    assert load_dataset("ogbg-ppa", tmp_path).samples == 30


@pytest.mark.parametrize(
    ("table", "spoil", "message"),
    [
        ("edge-feat", lambda rows: rows[:-1], "edge-feat.csv.gz has fewer rows"),
        ("edge", lambda rows: [*rows, "0,1"], "edge.csv.gz has more rows"),
        ("edge", lambda rows: ["0,99", *rows[1:]], "a node that its graph lacks"),
        ("edge-feat", lambda rows: [*rows[:-1], "0.5,0.5"], "a missing value"),
        ("graph-label", lambda rows: rows[1:], "a row for each graph"),
    ],
)
def test_tables_that_disagree_are_refused_and_left_alone(tmp_path, table, spoil, message):
    path = write_set(tmp_path, "ogbg-ppa", 20) / f"raw/{table}.csv.gz"
    path.write_bytes(
        gzip.compress("\n".join(spoil(gzip.decompress(path.read_bytes()).decode().split())).encode())
    )
    with pytest.raises(AttngraphError, match=message):
        load_dataset("ogbg-ppa", tmp_path)
    assert path.exists()
    assert not [file for file in (tmp_path / "prepared").rglob("*") if file.is_file()]


@pytest.mark.parametrize("spoil", [lambda whole: whole[:-30], lambda whole: whole[:-8] + bytes(8)])
def test_a_damaged_table_is_named(tmp_path, monkeypatch, spoil):
    monkeypatch.setattr(ogb_files, "_ROWS_A_CHUNK", 1000)
    path = write_set(tmp_path, "ogbg-ppa", 100, nodes=40) / "raw/edge-feat.csv.gz"
    path.write_bytes(spoil(path.read_bytes()))  # at its end, which is read once writing has begun
    with pytest.raises(AttngraphError, match=r"cannot be read \([^/]*edge-feat.csv.gz: .*left alone"):
        load_dataset("ogbg-ppa", tmp_path)


def test_the_cosine_is_torchs_after_a_warm_up_in_epochs():
    config = Config(variant="sat", schedule="cosine", warmup_epochs=2, epochs=5, learning_rate=1)
    optimiser = torch.optim.SGD([torch.zeros(1)], 1)
    cosine, expected = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 6), [0.25, 0.5, 0.75, 1]
    for _ in range(6):
        expected += cosine.get_last_lr()
        optimiser.step(), cosine.step()
    assert [learning_rate_at(step, config, 2) for step in range(1, 11)] == pytest.approx(expected)
    [in_steps] = grid(["sat"], recipe={"warmup_epochs": 2}, warmup=7)
    assert (in_steps.warmup, in_steps.warmup_epochs) == (7, 0)


def test_a_saved_stage_keeps_the_whole_trainings_schedule_and_other_options_are_not_reused(root, tmp_path):
    data = load_dataset("ogbg-ppa", root)
    config = small(data, epochs=4)
    staged = sweep(data, [config], tmp_path, at_epochs=[3])[-1].path
    straight = capture(data, config, tmp_path / "straight")
    np.testing.assert_array_equal(
        *(read_record(p).arrays["curve/train_loss"][...] for p in (staged, straight))
    )
    assert "edge_width 128, not 32" in sweep(data, [small(data, epochs=4, edge_width=32)], tmp_path)[0].error
