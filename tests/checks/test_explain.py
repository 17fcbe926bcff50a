"""`explain`, against gates written into a small model by hand."""

import logging

import numpy as np
import pytest
import torch
from checks.test_intervene import IDS, hook_count, tiny
from checks.with_gates import HEADS, LAYERS, WIDTH, Planted, Small, lead, planted_input, saved_effects
from own.layers import Calls
from torch import nn

import netsci
from attention_capture import AttngraphError, UsageError
from attention_capture.replaying import gates

pytestmark = pytest.mark.filterwarnings("ignore:nodes are named by token id")

SIZE = 6
CAUSAL_EDGES = torch.tril_indices(SIZE, SIZE).flip(0)


def calls(style, x):
    return [(each, CAUSAL_EDGES) for each in x] if style == "edges" else [(x,)]


@pytest.mark.parametrize("closed", ["zero", "mean", "counterpart"])
@pytest.mark.parametrize("style", ["written", "fused", "edges"])
def test_effects_and_checks_are_those_of_gates_written_by_hand(replayed, style, closed):
    model, (x, other) = Small(style), torch.randn(2, 2, SIZE, WIDTH)
    run, replay = replayed(model, *calls(style, x), score=lead)
    asked = {"closed": closed}
    if closed == "counterpart":
        asked = {"against": replayed(model, *calls(style, other), name="other", score=lead)[1]}
    found = netsci.explain(run, replay, steps=10, checks=3, **asked)

    for sample in range(2):
        messages = {"mean": model.mean_messages(x[sample]), "counterpart": model.messages(other[sample])}.get(
            closed
        )

        def score(gates, sample=sample, messages=messages):
            return lead(model.by_hand(x[sample], gates, messages)[0]).item()

        expected = model.effects(x[sample], lead, messages)
        np.testing.assert_allclose(saved_effects(netsci.load(run.path), sample), expected, atol=5e-4)
        nodes, everything = (
            found.nodes[found.nodes["sample"] == sample],
            torch.ones(LAYERS, HEADS, SIZE, SIZE),
        )
        np.testing.assert_allclose(nodes.as_key, expected.sum((0, 1, 2)), atol=1e-3)
        np.testing.assert_allclose(nodes.as_query, expected.sum((0, 1, 3)), atol=1e-3)
        ends = [score(everything), score(0 * everything)]
        np.testing.assert_allclose(found.scores.loc[sample, ["score", "closed"]], ends, atol=1e-5)
        for check in found.checks[found.checks["sample"] == sample].itertuples():
            place, one_closed = (
                tuple(each for each in check[2:6] if isinstance(each, int | np.integer)),
                everything.clone(),
            )
            one_closed[place] = 0
            assert check.measured == pytest.approx(ends[0] - score(one_closed), abs=1e-5)
            assert check.effect == pytest.approx(expected[place].sum(), abs=1e-3)
    assert len(found.checks) == (6 if style == "edges" else 12) and found.mismatch < 1e-3
    assert hook_count(model) == 0 and all(weight.grad is None for weight in model.parameters())


def test_the_tables_name_and_sign_what_the_matrices_hold(replayed):
    model, x, names = Small(), torch.randn(1, SIZE, WIDTH), [*"abcdef"]
    run, replay = replayed(model, (x,), saving={"node_names": names}, score=lead)
    found, effects = netsci.explain(run, replay), saved_effects(run)
    weights = np.array([weights.detach() for weights, _ in model.by_hand(x[0])[1]])
    edges, heads = found.edges, found.heads
    places = edges.layer, edges["head"], edges["query"], edges.key
    np.testing.assert_array_equal(edges.effect, effects[places])
    np.testing.assert_allclose(edges.attention, weights[places], atol=1e-6)
    assert len(edges) == np.count_nonzero(effects) and edges.effect.abs().is_monotonic_decreasing
    assert edges.key_name.tolist() == [names[key] for key in edges.key] and found.nodes.name.tolist() == names
    np.testing.assert_allclose(heads.effect, effects.sum((2, 3))[heads.layer, heads["head"]], atol=1e-6)
    np.testing.assert_allclose(
        heads["size"], np.abs(effects).sum((2, 3))[heads.layer, heads["head"]], atol=1e-6
    )
    np.testing.assert_allclose(run.effects().toarray(), effects.sum((0, 1)), atol=1e-6)
    without_attention = lead(model.by_hand(x[0], torch.zeros(LAYERS, HEADS, SIZE, SIZE))[0])
    assert found.attention_share == pytest.approx(1 - (without_attention / lead(model(x))).item(), abs=1e-4)
    assert "The effects add up" in repr(found) and "<table" in found._repr_html_()


def test_the_answer_of_a_planted_model_travels_over_exactly_its_two_edges(replayed):
    run, replay = replayed(Planted(), (planted_input(7, 2, 5, 1),), score=lambda output: output)
    other = replayed(Planted(), (planted_input(7, 2, 5, -1),), name="other", score=lambda output: output)[1]
    for against in (None, other):
        found = netsci.explain(run, replay, against=against, overwrite=True)
        edges = found.edges[["layer", "head", "query", "key"]].to_numpy().tolist()
        assert sorted(edges) == [[0, 1, 5, 2], [1, 0, 6, 5]] and (found.edges.attention < 0.3).all()
        assert (found.edges.effect > 0).all() and found.attention_share == pytest.approx(1)


def test_a_long_text_keeps_its_strongest_edges_with_exact_totals(replayed, monkeypatch):
    monkeypatch.setattr(gates, "_BLOCK", 500)
    model, (x, other) = Small("fused"), torch.randn(2, 1, 40, WIDTH)
    run, replay = replayed(model, (x,), score=lead)
    against = replayed(model, (other,), name="other", score=lead)[1]
    found = netsci.explain(run, replay, against=against, steps=1, most_edges=50)
    expected = model.effects(x[0], lead, model.messages(other[0]), steps=1)
    is_kept = np.abs(expected) >= np.sort(np.abs(expected).ravel())[-50]
    np.testing.assert_allclose(saved_effects(run), expected * is_kept, atol=1e-6)
    np.testing.assert_allclose(found.nodes.as_key, expected.sum((0, 1, 2)), atol=1e-5)
    assert found.scores.total[0] == pytest.approx(expected.sum(), abs=1e-5)
    assert found.kept == pytest.approx(np.abs(expected[is_kept]).sum() / np.abs(expected).sum(), abs=1e-5)
    assert "The kept edges hold" in repr(found)


def test_a_padded_sentence_has_the_effects_that_it_has_alone(replayed):
    model, ids = tiny("bert"), IDS.flip(1)

    def score(output):
        return output.last_hidden_state[:, 0, 0]

    run, replay = replayed(model, {"input_ids": ids, "attention_mask": ids > 0}, score=score)
    alone, alone_replay = replayed(model, {"input_ids": ids[1:, :3]}, name="alone", score=score)
    netsci.explain(run, replay, steps=3, closed="mean")
    netsci.explain(alone, alone_replay, steps=3, closed="mean")
    scale = np.abs(saved_effects(alone)).max()
    np.testing.assert_allclose(saved_effects(run, 1), saved_effects(alone), atol=1e-3 * scale)


def test_one_number_for_a_batch_still_gives_each_sample_its_effects(replayed):
    model, x = Small(), torch.randn(3, SIZE, WIDTH)
    run, replay = replayed(model, (x,), score=lambda output: lead(output).mean())
    found = netsci.explain(run, replay, steps=1)
    assert found.scores[["sample", "samples"]].to_numpy().tolist() == [[0, 3]]
    assert found.scores.score[0] == pytest.approx(lead(model(x)).mean().item())
    np.testing.assert_allclose(saved_effects(run, 2), model.effects(x[2], lead, steps=1) / 3, atol=1e-6)


def test_without_a_score_it_is_a_class_that_leads_at_the_last_token_or_at_chosen_nodes(replayed):
    model, x = Small(), torch.randn(1, SIZE, WIDTH)
    run, replay = replayed(model, (x,), logits=lambda output: output)
    order = model(x)[0].argsort(1, descending=True).tolist()
    (first, second, third), rivals = order[-1], [next(each for each in row if each != 2) for row in order]
    for asked, score in (
        ({}, lambda logits: logits[-1, first] - logits[-1, second]),
        ({"target": third}, lambda logits: logits[-1, third] - logits[-1, first]),
        (
            {"target": 2, "nodes": [1, 3]},
            lambda logits: (logits[[1, 3], 2] - logits[[1, 3], rivals[1:4:2]]).mean(),
        ),
    ):
        netsci.explain(run, replay, steps=1, overwrite=True, **asked)
        np.testing.assert_allclose(saved_effects(run), model.effects(x[0], score, steps=1), atol=1e-6)


def test_a_causal_mask_with_a_bias_is_explained_at_the_last_token_too(replayed):
    attention, places = nn.MultiheadAttention(WIDTH, 2, batch_first=True), torch.arange(SIZE)
    bias = (places - places[:, None]).float().masked_fill(places > places[:, None], -torch.inf)
    model = Calls(lambda self, x: self.attention(x, x, x, attn_mask=bias)[0], attention=attention)
    found = netsci.explain(*replayed(model, (torch.randn(1, SIZE, WIDTH),), logits=lambda output: output))
    assert set(found.edges["query"]) == {SIZE - 1} and "last token" in found.score_name


def test_keys_that_are_no_nodes_stay_open_so_that_the_edges_add_up(replayed):
    attention = nn.MultiheadAttention(WIDTH, 2, add_bias_kv=True, batch_first=True)
    model = Calls(lambda self, x: self.attention(x, x, x)[0], attention=attention)
    run, replay = replayed(model, (torch.randn(1, SIZE, WIDTH),), score=lead)
    found = netsci.explain(run, replay)
    assert found.mismatch < 1e-4 and abs(found.scores.closed[0]) > 1e-3


def test_a_score_is_enough_where_verify_cannot_read_the_outputs(replayed):
    model = Calls(lambda self, x: {"answer": [self.small(x)]}, small=Small())
    x = torch.randn(1, SIZE, WIDTH)
    run, replay = replayed(model, (x,), score=lambda output: lead(output["answer"][0]))
    netsci.explain(run, replay, steps=1)
    np.testing.assert_allclose(saved_effects(run), model.small.effects(x[0], lead, steps=1), atol=1e-6)
    with pytest.raises(UsageError, match="pass logits="):
        netsci.verify(run, replay)


def test_more_steps_are_taken_until_the_effects_add_up_and_a_failure_is_told(replayed, caplog):
    model, x = Small(), torch.randn(1, SIZE, WIDTH)
    start, end = (
        lead(model.by_hand(x[0], torch.full((LAYERS, HEADS, 1, 1), gate))[0]).item() for gate in (0, 1)
    )

    def steep(output):
        return torch.sigmoid(30 * ((lead(output) - start) / (end - start) - 0.3))

    run, replay = replayed(model, (x,), score=steep)
    found = netsci.explain(run, replay)
    assert found.scores.steps[0] > 4 and found.mismatch < 0.1
    with caplog.at_level(logging.WARNING, "attngraph"):
        assert "do not add up" in repr(netsci.explain(run, replay, steps=1, overwrite=True))
    assert "do not add up" in caplog.text


def test_nothing_beside_the_run_is_replaced_unless_that_is_asked(replayed, tmp_path):
    run, replay = replayed(Small(), (torch.randn(1, SIZE, WIDTH),), logits=lambda output: output)
    with pytest.raises(netsci.UndefinedError, match="not explained"):
        run.effects(layer=0)
    netsci.verify(run, replay)
    netsci.explain(run, replay)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(AttngraphError, match=r"run\.effects exists already"):
        netsci.explain(run, replay, target=0)
    netsci.explain(run, replay, target=0, folder=tmp_path / "class 0")
    assert sorted(before) == ["run.effects", "run.h5", "run.verify"]
    assert all((tmp_path / name).read_bytes() == data for name, data in before.items())
    assert "class 0" in netsci.load(tmp_path / "class 0/run.h5").explanation.score_name
    newer = replayed(Small(), (torch.randn(1, SIZE, WIDTH),))[0]
    with pytest.raises(netsci.UndefinedError, match="of another run"):
        newer.effects()


def test_bad_input_is_refused_with_its_cause_and_leaves_no_file(replayed, tmp_path):
    model, x = Small(), torch.randn(2, SIZE, WIDTH)

    def other(*inputs):
        return replayed(model, *((each,) for each in inputs), name="other", score=lead)[1]

    for options, asked, message in (
        ({"score": lead}, {"against": other(x[:, :5])}, "has 5 nodes in sample 0, and not 6"),
        ({"score": lead}, {"against": other(x[:1])}, "has 1 sample, and not 2"),
        ({"score": lead}, {"against": other(x[:1], x[1:])}, "in other batches"),
        ({"score": lead}, {"against": other(x)}, "gap in score is near zero"),
        ({"score": lead}, {"against": x}, "takes the replay of the counterpart"),
        ({"score": lead}, {"against": other(-x), "closed": "mean"}, "not both"),
        ({"score": lambda output: lead(output).detach()}, {}, "no gradient"),
        ({"score": lambda output: lead(output).sum().item()}, {}, "no gradient"),
        ({"score": lambda output: (100 * lead(output)).round()}, {}, "no gradient"),
        ({"score": lambda output: 0 * lead(output)}, {}, "gap in score is near zero"),
        ({"score": lambda output: lead(output) / 0}, {}, "not a finite number"),
        ({}, {}, "needs `logits=`"),
        ({"logits": lambda output: output}, {"target": 3}, "class 3 is out of range"),
        ({"logits": lambda output: output}, {"against": other(-x)}, "the same `logits=`"),
        ({"logits": lambda output: output.mean(1)}, {"nodes": 0}, "about whole samples"),
    ):
        with pytest.raises(UsageError, match=message):
            netsci.explain(*replayed(model, (x,), **options), **asked)
    run, replay = replayed(model, (x,), score=lead)
    with torch.no_grad():
        model.classify.weight.mul_(2)
    with pytest.raises(AttngraphError, match="the model has changed"):
        netsci.explain(run, replay)
    assert not list(tmp_path.glob("*.effects"))


def test_a_counterpart_graph_needs_the_same_edges(replayed):
    model, x = Small("edges"), torch.randn(SIZE, WIDTH)
    against = replayed(model, (-x, CAUSAL_EDGES.flip(0)), name="other", score=lead)[1]
    with pytest.raises(UsageError, match="other edges or other padding in layer 0"):
        netsci.explain(*replayed(model, (x, CAUSAL_EDGES), score=lead), against=against)
