"""`explain` on built-in models, through its command, and on the kinds of model that `record` reads."""

import shutil

import numpy as np
import pytest
import torch
from checks.test_rebuild import SET_MODELS, trained
from checks.with_gates import lead, saved_effects
from checks.written_out import WrittenOut
from own.architectures.table import ARCHITECTURES
from own.layers import EDGES, OnEdges

import attention_capture as ac
import netsci
from attention_capture.builtin.rebuilding import saved_set
from attention_capture.nested import tensors_in

pytestmark = pytest.mark.filterwarnings("ignore:nodes are named by token id")


def by_hand(path, sample, rows, target=None):
    """The effects on the mean lead in these rows, at gates of a half: (layers, heads, n, n)."""
    model = WrittenOut(path, sample)
    logits, size = model.outputs(model.embedded())[rows].detach(), len(model.nodes)
    chosen = logits.argmax(1, keepdim=True) if target is None else torch.full((len(rows), 1), target)
    rivals = logits.scatter(1, chosen, -torch.inf).argmax(1, keepdim=True)
    gates = torch.full((model.config["layers"], model.config["heads"], size, size), 0.5, requires_grad=True)
    logits = model.outputs(model.embedded(), gates=gates)[rows]
    return torch.autograd.grad((logits.gather(1, chosen) - logits.gather(1, rivals)).mean(), gates)[0].numpy()


@pytest.mark.parametrize("variant", ["sc", "sl", "dlb", "dl", "sat"])
def test_the_command_explains_chosen_nodes_of_one_graph_from_the_file_alone(study, attngraph, variant):
    path = shutil.copy(next(study.glob(f"planted-n60-{variant}-2L?H-seed0.h5")), "run.h5")
    done = attngraph("explain", path, "--nodes", "3,17", "--class", "1", "--steps", 1)
    assert done.status == 0 and "the lead of class 1 at 2 nodes" in done.out
    np.testing.assert_allclose(saved_effects(netsci.load(path)), by_hand(path, 0, [3, 17], 1), atol=2e-5)


def test_the_command_uses_its_effects_again_and_replaces_them_only_if_told(dl_file, attngraph):
    path = shutil.copy(dl_file, "run.h5")
    first, again = (attngraph("explain", path, "--nodes", 3, "--circuit", 0.5) for _ in range(2))
    assert "A circuit of" in first.out == again.out and "holds these effects already" in again.err
    refused = attngraph("explain", path, "--nodes", 4)
    assert refused.status == 1 and "pass --overwrite" in refused.err
    assert "no class is named '9'" in attngraph("explain", path, "--class", 9, "--overwrite").err
    assert attngraph("explain", path, "--nodes", 4, "--overwrite").status == 0
    for slip in (["--circuit", 1.5], ["--circuit", 0.5, "--sample", 3], ["--circuit", 0.5, "--align", "x"]):
        assert attngraph("explain", path, "--nodes", 5, "--overwrite", *slip).status == 2
    assert np.flatnonzero(netsci.load(path).effects(layer=1).sum(axis=1)).tolist() == [4]
    assert attngraph("info", "run.h5", "run.effects").status == 0


@pytest.mark.parametrize("variant", ["sl", "sat"])
def test_each_graph_of_a_set_has_the_effects_of_the_model_written_out(tmp_path, monkeypatch, variant):
    path = trained(tmp_path, **SET_MODELS[variant])
    monkeypatch.setattr(saved_set, "_PAIRS_A_BATCH", 300)
    run = netsci.load(path)
    found = netsci.explain(run, ac.rebuild(path), steps=1, checks=2)
    assert (found.scores.score >= 0).all() and len(found.scores) == run.samples > 2
    for sample in (0, run.samples - 1):
        np.testing.assert_allclose(saved_effects(run, sample), by_hand(path, sample, [0]), atol=2e-5)


@pytest.mark.parametrize(
    "name",
    [
        *(("transformers", name) for name in ("t5", "llama", "swin", "vit")),
        *(("PyG", name) for name in ("GATConv", "GPSConv", "HGTConv")),
    ],
    ids=" ".join,
)
def test_effects_add_up_in_every_kind_of_model(tmp_path, name):
    torch.manual_seed(0)
    case = ARCHITECTURES[name]()
    with torch.no_grad(), ac.record(case.model) as recording:
        case.call()

    def score(output):
        states = next(tensors_in(output))
        return (states * torch.arange(states.numel()).view(states.shape).sin()).sum()

    found = netsci.explain(recording.save(tmp_path / "run.h5"), recording.replay(score=score), checks=0)
    assert found.mismatch < 0.1 and found.heads["size"].max() > 0


def test_weights_that_are_applied_twice_are_gated_in_both_places(replayed):
    model, x = OnEdges("applied twice"), torch.randn(5, 8)
    run, replay = replayed(model, (x, EDGES), score=lambda output: output[:, 0].sum())
    found = netsci.explain(run, replay)
    # The output is linear in the weights, so that an edge's effect is what closing it alone does.
    np.testing.assert_allclose(found.checks.effect, found.checks.measured, atol=1e-5)
    assert found.scores.total[0] == pytest.approx(model(x, EDGES)[:, 0].sum().item(), abs=1e-5)


def test_layers_that_are_read_through_an_adapter_have_the_effects_of_traced_ones(replayed, tmp_path):
    class Layer(torch.nn.Linear):
        def weights(self, x):
            return (super().forward(x) @ x.mT).softmax(-1)[:, None]

        def forward(self, x):
            return x + self.weights(x)[:, 0] @ x.tanh()

    adapter = ac.Adapter(
        lambda module, inputs, _: module.weights(inputs["x"]),
        output=lambda _, inputs, weights: inputs["x"] + weights[:, 0] @ inputs["x"].tanh(),
    )
    model, x = torch.nn.Sequential(torch.nn.Linear(4, 4), Layer(4, 4), Layer(4, 4)), torch.randn(1, 5, 4)
    traced, replay = replayed(model, (x,), score=lead)
    with ac.record(model, adapters={Layer: adapter}) as recording:
        model(x)
    adapted = netsci.load(recording.save(tmp_path / "adapted.h5"))
    netsci.explain(traced, replay, checks=0)
    netsci.explain(adapted, recording.replay(score=lead), checks=0)
    np.testing.assert_allclose(saved_effects(adapted), saved_effects(traced), atol=1e-5)
