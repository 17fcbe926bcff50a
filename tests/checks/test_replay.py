"""`verify` on recorded models, against `torch.autograd.functional.jacobian` and the models' own masks."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from checks.test_intervene import IDS, LEFT_PADDED, hook_count, tiny
from own.layers import EDGES, Calls, Sat, Written, small_graphs
from torch import nn
from torch.autograd.functional import jacobian
from torch_geometric import nn as gnn

import netsci
from attention_capture import AttngraphError, UsageError, record
from attngraph_store.records.reruns import Change
from examples import normalised

pytestmark = pytest.mark.filterwarnings("ignore:nodes are named by token id")


def influence_of(run, sample=0):
    return netsci.load(run.path).graph(sample=sample, aggregate="influence").to_numpy()


def row_norms(function, inputs):
    """(outputs, nodes), normalised, for a function from (nodes, width) to (outputs,) or (outputs, width)."""
    squares = jacobian(function, inputs.detach()).square().sum(-1)
    return normalised((squares if squares.ndim == 2 else squares.sum(1)).sqrt().numpy())


@pytest.mark.parametrize("with_logits", [False, True])
def test_influence_in_a_padded_batch_is_the_jacobian_of_each_sentence_alone(replayed, with_logits):
    model, ids = tiny("gpt2", head=transformers.AutoModelForCausalLM), IDS.flip(1)
    options = {"logits": lambda output: output.logits} if with_logits else {}
    run, replay = replayed(
        model, {"input_ids": ids, "attention_mask": ids > 0}, {"input_ids": ids[:1, :4]}, **options
    )
    results = netsci.verify(run, replay)
    for sample, sentence in enumerate((ids[0], ids[1, :3], ids[0, :4])):

        def outputs(embedded):
            if with_logits:
                return model(inputs_embeds=embedded[None]).logits[0].max(1).values
            return model.transformer(inputs_embeds=embedded[None]).last_hidden_state[0]

        expected = row_norms(outputs, model.transformer.wte(sentence))
        np.testing.assert_allclose(influence_of(run, sample), expected, atol=1e-4)
    assert results.knockouts.moved.gt(0).all() and results.knockouts.flipped.notna().all() == with_logits
    assert np.isnan(results.accuracy) and hook_count(model) == 0


def test_probes_of_wide_states_come_near_the_frobenius_norm_and_follow_the_seed(replayed):
    layer = nn.TransformerEncoderLayer(64, 2, 64, batch_first=True)
    model, x = nn.TransformerEncoder(layer, 2), torch.randn(1, 6, 64)
    run, replay = replayed(model, (x,))
    netsci.verify(run, replay)
    error = np.abs(influence_of(run) - row_norms(lambda states: model(states[None])[0], x[0])).sum(1) / 2
    assert 0 < error.mean() < 0.02
    first, again, other = (replay.influence_rows(np.arange(6), seed) for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
def test_a_square_batch_with_the_sequence_first_and_an_embedding_of_ones_own(replayed):
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8), 2)
    model = Calls(
        lambda self, ids: self.encoder(self.embed(ids.T)), embed=nn.Embedding(20, 8), encoder=encoder
    )
    ids = torch.randint(20, (4, 4))
    for options in ({}, {"embedding": model.embed}):
        run, replay = replayed(model, (ids,), logits=lambda output: output, **options)
        netsci.verify(run, replay, overwrite=True)
        expected = row_norms(lambda states: encoder(states[:, None])[:, 0].max(1).values, model.embed(ids[2]))
        np.testing.assert_allclose(influence_of(run, 2), expected, atol=1e-4)


def test_a_gat_is_scored_by_its_labels_and_its_influence_is_taken_by_the_node_features(replayed):
    model, x, labels = gnn.GAT(8, 8, 2, 3, heads=2, v2=True), torch.randn(5, 8), torch.tensor([0, 1, 2, 0, 1])
    run, replay = replayed(model, (x, EDGES), saving={"labels": labels}, logits=lambda output: output)
    results = netsci.verify(run, replay)
    assert results.accuracy == pytest.approx(float((model(x, EDGES).argmax(1) == labels).float().mean()))
    expected = row_norms(lambda features: model(features, EDGES).max(1).values, x)
    np.testing.assert_allclose(influence_of(run), expected, atol=1e-5)
    assert "quasi" in results.knockouts.knockout.tolist()


def gps_model():
    def forward(self, data):
        x = data.x
        for layer in (self.first, self.second):
            x = layer(x, data.edge_index, data.batch)
        return self.head(gnn.global_mean_pool(x, data.batch))

    first, second = (gnn.GPSConv(8, gnn.GATConv(8, 4, heads=2), heads=2) for _ in range(2))
    return Calls(forward, first=first, second=second, head=nn.Linear(8, 2))


def test_a_pooled_gps_has_one_row_a_graph_a_score_of_ones_own_and_a_fit_over_both_chains(replayed, attngraph):
    model, batches = gps_model(), [small_graphs(3, 5, 4), small_graphs(6)]
    for batch in batches:
        batch.y = torch.arange(batch.num_graphs) % 2
    run, replay = replayed(
        model,
        *((batch,) for batch in batches),
        logits=lambda output: output,
        score=lambda output, batch: F.cross_entropy(output, batch.y),
    )
    results = netsci.verify(run, replay)
    losses = torch.cat([F.cross_entropy(model(batch), batch.y, reduction="none") for batch in batches])
    assert results.score == pytest.approx(losses.mean().item(), abs=1e-5) and len(results.rows) == 4

    def top_logit(features):
        return model(batches[0].clone().update({"x": features})).max(1).values[1:2]

    expected = row_norms(top_logit, batches[0].x)[0, 3:8]
    np.testing.assert_allclose(
        netsci.readout_attention(run.graph(sample=1, aggregate="influence")), expected, atol=1e-5
    )
    assert results.channels.layer.unique().tolist() == [0, 2, 1, 3] and "several chains" in repr(results)
    [row] = json.loads(attngraph("report", run.path, "--aggregate", "fitted", "--format", "json").out)
    assert row["stack"] == "local and global" and row["knockout_prior_score"] is not None
    assert "the score moves by" in attngraph("report", run.path, "--layer", "2-3").out
    assert attngraph("report", run.path, "--aggregate", "fitted", "-o", "page.html").status == 0


def test_a_removed_node_is_masked_and_loses_its_input(replayed):
    layer = nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, x, padding=None):
        return (x + self.layer(x, x, x, padding)[0]).sum(1)

    model, x, removed = Calls(forward, layer=layer), torch.randn(2, 4, 8), torch.arange(8).view(2, 4) % 3 == 0
    outcome = replayed(model, (x,), logits=lambda output: output)[1].outcome(
        Change(removed=removed.numpy().ravel())
    )
    before, after = model(x).softmax(1), model(x * ~removed[..., None], removed).softmax(1)
    np.testing.assert_allclose(outcome.fall, (before - after)[[0, 1], before.argmax(1)].detach(), atol=1e-5)


def test_the_readout_is_the_node_that_the_prediction_is_read_from(replayed):
    last = tiny("gpt2", head=transformers.AutoModelForSequenceClassification)
    last.config.pad_token_id, ids = 0, IDS.flip(1)
    run, replay = replayed(last, {"input_ids": ids, "attention_mask": ids > 0}, logits=lambda out: out.logits)
    assert netsci.verify(run, replay).rows.tolist() == [4, 7]
    run, replay = replayed(Sat(False, True), (small_graphs(3, 5),))
    results = netsci.verify(run, replay)
    assert run._record.graph.node_data["extra_token"][results.rows].all() and len(results.deletion)


def test_a_vision_transformer_is_differentiated_by_its_patches_and_its_token(replayed):
    config = transformers.ViTConfig(
        hidden_size=8,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=8,
        image_size=8,
        patch_size=4,
    )
    model, images = transformers.ViTForImageClassification(config), torch.randn(2, 3, 8, 8)
    run, replay = replayed(model, (images,), logits=lambda output: output.logits)
    netsci.verify(run, replay)

    def top_logit(embedded):
        with model.vit.embeddings.register_forward_hook(lambda *_: embedded[None]):
            return model(images[1:]).logits.max(1).values

    expected = row_norms(top_logit, model.vit.embeddings(images)[1])
    np.testing.assert_allclose(influence_of(run, 1)[:1], expected, atol=1e-4)


def test_a_decoder_owes_influence_to_both_sequences(replayed, attngraph):
    config = transformers.T5Config(vocab_size=20, d_model=8, d_kv=4, d_ff=8, num_layers=2, num_heads=2)
    model, source, target = transformers.T5ForConditionalGeneration(config), IDS[:1], IDS[:1, :4]
    run, replay = replayed(
        model, {"input_ids": source, "decoder_input_ids": target}, logits=lambda out: out.logits
    )
    results = netsci.verify(run, replay)

    def tops(embedded):
        logits = model(inputs_embeds=embedded[None, :5], decoder_inputs_embeds=embedded[None, 5:]).logits
        return logits[0].max(1).values

    expected = row_norms(tops, model.shared(torch.cat([source[0], target[0]])))
    assert results.rows.tolist() == [5, 6, 7, 8]
    np.testing.assert_allclose(influence_of(run)[5:], expected, atol=1e-4)
    fitted = run.graph(aggregate="fitted").to_numpy()
    assert not fitted[:5].any() and not np.triu(fitted[5:, 5:], 1).any() and fitted[5:, :5].all()
    assert attngraph("report", run.path, "--aggregate", "fitted").status == 0


def test_the_fit_and_the_gradient_both_find_the_only_heads_that_carry_anything(replayed):
    layers = nn.ModuleList([Written(), Written()])
    for layer, dead in zip(layers, (slice(16, 20), slice(20, 24)), strict=True):
        layer.qkv.weight.data[dead] = layer.qkv.bias.data[dead] = 0
        layer.qkv.weight.data[:16] *= 2

    def forward(self, x):
        for layer in self.layers:
            x = x + layer(x)
        return x

    run, replay = replayed(Calls(forward, layers=layers), (torch.randn(8, 20, 8),))
    flow = netsci.verify(run, replay).channels.set_index(["layer", "channel"]).flow
    assert flow[0, "head 1"] > 5 * flow[0, "head 0"] and flow[1, "head 0"] > 5 * flow[1, "head 1"]
    assert (np.array(replay.head_gradients(0).importance) > 0).tolist() == [[False, True], [True, False]]


def test_rows_bounds_the_rows_over_all_samples(replayed):
    run, replay = replayed(tiny("bert"), (IDS, LEFT_PADDED), (IDS,))
    rows = netsci.verify(run, replay, rows=6).rows
    assert sorted(np.bincount(run._record.graph.offsets.searchsorted(rows, "right") - 1)) == [1, 1, 2, 2]


def test_a_replay_that_would_be_wrong_is_refused(replayed, tmp_path):
    model, x = Written().eval(), torch.randn(2, 5, 8)
    with record(model) as recording:
        model(x)
    with pytest.raises(UsageError, match="save the recording first"):
        recording.replay()
    run = netsci.load(recording.save(tmp_path / "own.h5"))
    replay = recording.replay()
    for options, message in (
        ({"logits": lambda output: output[:, :2].sum()}, "neither a row for each sample"),
        ({"logits": lambda output: output.argmax(2)}, "tensor of floats"),
        ({"logits": "logits"}, "must be a function"),
        ({"embedding": nn.Linear(1, 1)}, "one of the model's modules"),
        ({"logits": lambda output: output.detach()}, "no gradient reaches"),
        ({"logits": lambda output: output - output.mean(0)}, "depend on the others"),
    ):
        with pytest.raises(AttngraphError, match=message):
            recording.replay(**options)
    with pytest.raises(AttngraphError, match="score must give one number"):
        netsci.verify(run, recording.replay(score=lambda output: output))
    with pytest.raises(UsageError, match=r"takes what attention_capture\.rebuild"):
        netsci.verify(run, model)
    with torch.no_grad():
        model.qkv.weight.mul_(1.05)
    with pytest.raises(AttngraphError, match="no longer gives the attention"):
        recording.replay()
    with pytest.raises(AttngraphError, match="has changed since"):
        netsci.verify(run, replay)
    with pytest.raises(UsageError, match="train mode"):
        model.train()
        recording.replay()
    assert hook_count(model) == 0 and not (tmp_path / "own.verify").exists()


@pytest.mark.parametrize("change", ["data", "switch", "buffer", "part in train mode"])
def test_a_change_that_torch_does_not_count_is_noticed(replayed, change):
    def forward(self, x):
        x = self.layer(x)
        return self.head(x + 0.01 * self.adapter(x) if self.is_on else x) * self.scale

    model = Calls(forward, layer=Written(), adapter=nn.Linear(8, 8), head=nn.Linear(8, 2))
    model.is_on = True
    model.register_buffer("scale", torch.ones(2))
    run, replay = replayed(model, (torch.randn(2, 5, 8),))
    replay.require_unchanged()
    {
        "data": lambda: model.head.weight.data.mul_(1.01),
        "switch": lambda: setattr(model, "is_on", False),
        "buffer": lambda: model.scale.mul_(2),
        "part in train mode": model.layer.train,
    }[change]()
    with pytest.raises(AttngraphError, match="has changed since"):
        netsci.verify(run, replay)


FIRST, SECOND = torch.tensor([[3, 0, 4, 1, 2], [1, 2, 0, 4, 3]])
DECODERS = {
    "product": lambda self, z: (z[FIRST] * z[SECOND]).sum(1, keepdim=True),
    "flat": lambda self, z: (z[FIRST] * z[SECOND]).sum(1).sigmoid(),
    "fewer": lambda self, z: (z[FIRST[:3]] - z[SECOND[:3]]).abs(),
    "joined": lambda self, z: self.head(torch.cat([z[FIRST], z[SECOND]], 1)),
    "each with a partner": lambda self, z: z * z[SECOND],
    "sorted afterwards": lambda self, z: (z[FIRST] * z[SECOND])[FIRST.argsort()],
    "cosine": lambda self, z: F.cosine_similarity(z[FIRST], z[SECOND]),
    "all pairs": lambda self, z: z @ z.T,
}


def decoded(decoder):
    def forward(self, x, edge_index):
        return decoder(self, self.encoder(x, edge_index))

    parts = {
        "encoder": gnn.GAT(8, 8, 2, heads=2),
        "head": nn.Linear(16, 2),
        "conv": gnn.EdgeConv(nn.Linear(16, 2)),
    }
    return Calls(forward, **parts), (torch.randn(5, 8), EDGES)


@pytest.mark.parametrize("name", DECODERS)
def test_scores_of_node_pairs_are_not_taken_for_node_states(replayed, name):
    with pytest.raises(UsageError, match=r"scores of node pairs|neither a row"):
        replayed(*decoded(DECODERS[name]))


def test_nor_are_they_taken_for_the_logits_of_nodes(replayed):
    with pytest.raises(UsageError, match="scores of node pairs"):
        replayed(*decoded(DECODERS["joined"]), logits=lambda output: output.log_softmax(1))


def test_chosen_nodes_and_messages_between_pairs_are_still_node_states(replayed):
    chosen = replayed(*decoded(lambda self, z: z[FIRST[:3]] + z.relu()[FIRST[:3]]))[1]
    assert np.flatnonzero(chosen.output_nodes()).tolist() == [0, 3, 4]
    assert replayed(*decoded(lambda self, z: self.conv(z, EDGES)))[1].output_nodes().all()


READOUTS = {
    "mean": lambda self, states: states.mean(1),
    "first token": lambda self, states: states[:, 0].relu(),
    "without the first": lambda self, states: (2 * states[:, 1:]).amax(1),
    "weighted": lambda self, states: (self.side(states).sigmoid() * states).sum(1),
    "beside another head": lambda self, states: (states.sum(1), self.side(states))[0],
}


@pytest.mark.filterwarnings("ignore:left out", "ignore:knock-outs will not reach")
@pytest.mark.parametrize("name", READOUTS)
def test_the_last_states_before_a_readout_are_found_though_no_module_gives_them(replayed, name):
    def states(self, x):
        return x + self.layer(x)

    def forward(self, x):
        return self.head(READOUTS[name](self, states(self, x)))

    model = Calls(forward, layer=Written(), side=nn.Linear(8, 1), head=nn.Linear(8, 2)).requires_grad_(False)
    x = torch.randn(2, 5, 8)
    found = replayed(model, (x,), logits=lambda output: output)[1].last_states()
    expected = row_norms(lambda inputs: states(model, inputs[None])[0], x[1])
    np.testing.assert_allclose(normalised(found.influence_rows(np.arange(5, 10), 0)), expected, atol=1e-5)


def test_a_model_whose_last_attention_is_its_readout_has_no_last_states(replayed):
    def forward(self, x):
        x = self.layer(x)
        return self.pool(x[:, :1], x, x)[0][:, 0]

    model = Calls(forward, layer=Written(), pool=nn.MultiheadAttention(8, 2, batch_first=True))
    assert replayed(model, (torch.randn(2, 5, 8),), logits=lambda output: output)[1].last_states() is None
