"""Recording, intervening and replaying in each situation give what the CPU gives in float32."""

import os
import tempfile
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from devices.situations import DEVICE, MODELS, SITUATIONS, logits_of, made, placed, require_close

import attention_capture as ac
import netsci
from attngraph_store.records.reruns import Change

pytestmark = pytest.mark.filterwarnings("ignore:nodes are named by token id")

CASES = list(product(MODELS, SITUATIONS))
if DEVICE.type == "emulated" and not os.environ.get("ATTNGRAPH_ALL_SITUATIONS"):  # it is slow
    CASES = [
        ("t5", "offload"),
        ("t5", "two devices"),
        ("llama", "autocast"),
        ("eager llama", "bfloat16"),
        ("vit", "autocast on the CPU"),
        ("gat", "tf32"),
        ("encoder", "default device"),
    ]


def one_logit(output):
    """Of several, rounding could choose another as the top."""
    logits = logits_of(output)
    return (logits * torch.arange(logits.shape[-1], device=logits.device)).sum(-1, keepdim=True)


def results_of(subject, folder):
    run, recording = subject.recorded(folder / "run.h5")
    graphs = [run.graph(sample=run.samples - 1, layer=layer, head=0) for layer in range(run.layers)]
    found = {
        "weights": np.hstack([graph.to_numpy().ravel() for graph in graphs]),
        "priors": np.hstack([graph.prior.to_numpy().ravel() for graph in graphs]),
    }
    gates = torch.ones(run.layers, device="cpu", requires_grad=True)
    changes = {"masked_keys": [1], "silenced": [(0, 1)], "rewrite": lambda layer, own: own * gates[layer]}
    with subject.around(), ac.intervene(subject.model, **changes):
        changed = subject()
    changed = changed[:, 2:4] if changed.ndim == 3 else changed  # these are no padding
    found["intervened"] = changed.tolist()
    found["gradients"] = [
        torch.autograd.grad(each, gates, retain_graph=True)[0].tolist() for each in changed.flatten()[:2]
    ]

    replay = recording.replay(logits=one_logit)
    replay.require_unchanged()
    found["to the prior"] = replay.outcome(Change(prior=True)).moved
    found["influence"] = replay.influence_rows(np.array([3, run.size - 1]), seed=0)
    found["heads"] = replay.head_gradients(seed=0).importance
    explained = netsci.explain(run, replay, steps=2, checks=0, closed="mean", overwrite=True)
    found["effects"] = run.effects(sample=0, layer=1).toarray()
    found["effects of heads"] = explained.heads.sort_values(["layer", "head"]).effect
    probes = (replay.last_states() if replay.task.of_samples else replay).probe(np.arange(run.size) % 2, 0)
    return found | {"given": probes.given, "received": probes.received}


@cache
def on_cpu(name, work):
    with tempfile.TemporaryDirectory() as folder:
        return work(made(name), Path(folder))


@pytest.mark.parametrize(("name", "situation"), CASES)
def test_results_are_those_of_the_cpu(name, situation, tmp_path, request):
    expected = dict(on_cpu(name, results_of))
    with placed(made(name), situation, request) as subject:
        found = results_of(subject, tmp_path)
    if situation in ("bfloat16", "float16", "tf32") and found["received"] is None:  # no step can be resolved
        del expected["received"]
    require_close(found, expected, SITUATIONS[situation])


def study_of(subject, folder):
    """The whole way, with a counterpart and a score that makes a tensor without naming its device."""

    def replay_of(name):
        run, recording = subject.recorded(folder / name)
        return run, recording.replay(
            logits=one_logit, score=lambda output: one_logit(output)[-1] @ torch.ones(1)
        )

    run, replay = replay_of("run.h5")
    subject.inputs["x"] = subject.inputs["x"].flip(0)
    counterpart = replay_of("counterpart.h5")[1]
    explained = netsci.explain(run, replay, against=counterpart, steps=2, checks=1)
    return {
        "effects": run.effects(layer=0).toarray(),
        "checks": explained.checks.measured,
        "influence": netsci.verify(run, replay, rows=2).influence.distance[:3],
    }


def test_a_study_under_a_default_device(tmp_path, request):
    with placed(made("gat"), "default device", request) as subject:
        found = study_of(subject, tmp_path)
    require_close(found, on_cpu("gat", study_of), 1e-3)


def test_an_offloaded_token_keeps_its_role(tmp_path, request):
    expected = made("vit").recorded(tmp_path / "cpu.h5")[0].input_graph.node_data
    with placed(made("vit"), "offload", request) as subject:
        np.testing.assert_equal(subject.recorded(tmp_path / "run.h5")[0].input_graph.node_data, expected)
    assert expected["token_role"][:2].tolist() == ["cls", "register"]
