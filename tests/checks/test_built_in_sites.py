"""`record` and `intervene` on our own models, against what `capture` saved and the written-out models."""

import numpy as np
import pytest
import torch
from checks.test_rebuild import SET_MODELS, trained
from checks.written_out import WrittenOut

import attention_capture as ac
from attention_capture.builtin.models import padded
from attention_capture.builtin.rebuilding import saved_set
from attention_capture.replaying.engine import intervening
from attngraph_store.hdf5.reader import read_record

VARIANTS = ["sc", "sl", "dlb", "dl", "sat"]


@pytest.fixture(params=[*VARIANTS, *(f"set {name}" for name in VARIANTS)])
def path(request, study, tmp_path, monkeypatch):
    if not request.param.startswith("set"):
        return next(study.glob(f"planted-n60-{request.param}-2L?H-seed0.h5"))
    path = trained(tmp_path, split="all", **SET_MODELS[request.param.split()[1]])
    monkeypatch.setattr(saved_set, "_PAIRS_A_BATCH", 1000)  # several batches,
    monkeypatch.setattr(padded, "_PADDING_A_GROUP", 40)  # each of several groups with some padding
    return path


def assert_records_what_was_captured(path, folder):
    model = ac.rebuild(path)
    with ac.record(model) as recording:
        model.predict()
    captured, recorded = read_record(path), read_record(recording.save(folder / "recorded.h5"))
    ours, theirs = recorded.graph, captured.graph
    assert (ours.direction, ours.sample_sizes.tolist()) == (theirs.direction, theirs.sample_sizes.tolist())
    np.testing.assert_array_equal(ours.edges, theirs.edges)
    for name in set(theirs.node_data) - {"prediction"}:
        np.testing.assert_array_equal(ours.node_data[name], theirs.node_data[name])
    for found, saved in zip(recorded.layers, captured.layers, strict=True):
        assert (found.name, found.stack, found.prior.kind) == (saved.name, saved.stack, saved.prior.kind)
        np.testing.assert_equal(found.prior.hop_bias, saved.prior.hop_bias)
        for one, other in zip(found.heads, saved.heads, strict=True):
            np.testing.assert_allclose(one.rows(slice(None)), other.rows(slice(None)), atol=1e-5)


def test_record_gives_what_capture_saved(path, tmp_path):
    assert_records_what_was_captured(path, tmp_path)


def test_a_graph_that_is_large_enough_is_recorded_as_queries_and_keys(tmp_path):
    path = ac.capture(ac.planted_graph(300), ac.Config(variant="dl", width=8, epochs=1), tmp_path)
    assert_records_what_was_captured(path, tmp_path)
    assert (tmp_path / "recorded.h5").stat().st_size < 300 * 300


def test_rewrites_knockouts_and_patches_equal_those_of_the_model_written_out(path):
    model, graph = ac.rebuild(path), read_record(path).graph
    stock = [WrittenOut(path, sample) for sample in range(graph.samples)]

    def assert_like(block, **options):
        with block:
            found = model._logits()
        expected = [
            each.outputs(each.embedded(), **{name: make(each) for name, make in options.items()})
            for each in stock
        ]
        np.testing.assert_allclose(found, torch.cat(expected), atol=1e-4, rtol=1e-4)

    def without_head_0(layer, weights):
        weights[:, 0] *= layer != 1
        return weights

    def patch(site):
        return site.with_mixed(site.mix(without_head_0(site.layer, site.weights().clone())))

    assert_like(ac.intervene(model, rewrite=without_head_0), silenced=lambda _: [(1, 0)])
    assert_like(intervening(model._built_in, patch), silenced=lambda _: [(1, 0)])
    assert_like(
        ac.intervene(model, masked_keys=[1], prior=True, rewrite=lambda layer, weights: weights),
        allowed=lambda each: np.arange(len(each.nodes)) != 1,
        prior=lambda _: True,
    )


def test_what_a_built_in_model_states_itself_is_not_taken_from_the_user(dl_file, tmp_path):
    model = ac.rebuild(dl_file)
    with ac.record(model) as recording:
        model.predict()
    with pytest.raises(ac.UsageError, match="states its own graph"):
        recording.save(tmp_path / "run.h5", direction="in")
    with pytest.raises(ac.UsageError, match="needs no replay"):
        recording.replay()
