"""Patches by `intervene`, against the same change written into a model, or made without a cache."""

import numpy as np
import pytest
import torch
from checks.test_built_in_sites import path  # noqa: F401
from checks.test_intervene import IDS, LEFT_PADDED, hook_count
from own.layers import EDGES, Written, close
from own.test_record_generation import tiny
from torch_geometric import nn as gnn

import attention_capture as ac
from attention_capture import AttngraphError, UsageError, intervene
from attngraph_store.hdf5.reader import read_record

X, OTHER = torch.randn(2, 3, 5, 8, generator=torch.Generator().manual_seed(0))


def messages(model, x):
    """Those of `Written`, as (batch, heads, queries, keys, width)."""
    q, k, v = model.qkv(x).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
    return (q @ k.mT).softmax(-1)[..., None] * v[:, :, None]


def summed(each):
    return each.sum(3).transpose(1, 2).flatten(2)


def test_closed_edges_lose_their_messages_in_every_sample_or_in_one_of_all_calls():
    model = Written().eval()
    expected = messages(model, X)
    expected[:, 0, 4, 1] = expected[:, 1, 2, 3] = expected[2, 0, 2, 1] = 0
    with intervene(model, closed=[(0, 0, 4, 1), (0, 1, 2, 3), (2, 0, 0, 2, 1)]):
        output = torch.cat([model(X[:1]), model(X[1:])])
    close(output.detach(), summed(expected))


def test_patched_heads_and_edges_carry_the_counterparts_messages_and_gradients_flow():
    model, x = Written().eval(), X.clone().requires_grad_()
    expected, theirs = messages(model, x), messages(model, OTHER)
    expected[:, 1], expected[:, 0, 4, 1], expected[1, 0, 4, 2] = (
        theirs[:, 1],
        theirs[:, 0, 4, 1],
        theirs[1, 0, 4, 2],
    )
    patched = [(0, 1), (0, 0, 4, 1), (1, 0, 0, 4, 2)]
    with intervene(model, patched=patched, against=lambda: [model(each[None]) for each in OTHER]):
        output, again = model(x), model(X)
    close(output.detach(), summed(expected))
    close(again.detach(), summed(expected))
    close(*(torch.autograd.grad(each.square().sum(), x)[0] for each in (output, summed(expected))))


def test_an_averaged_head_gives_its_mean_over_the_real_tokens_of_the_other_inputs():
    model, seen = tiny("gpt2"), []
    projection = model.transformer.h[1].attn.c_proj
    with projection.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        model(IDS, attention_mask=LEFT_PADDED)
    width = seen[0].shape[-1] // model.config.n_head
    mean, ids = seen[0][IDS > 0][:, :width].mean(0), IDS[:1, :3] + 7
    with projection.register_forward_pre_hook(
        lambda _, inputs: torch.cat([mean.expand(1, 3, -1), inputs[0][..., width:]], -1)
    ):
        expected = model(ids).logits
    with intervene(model, averaged=[(1, 0)], against=lambda: model(IDS, attention_mask=LEFT_PADDED)):
        close(model(ids).logits.detach(), expected)


def test_a_replay_is_a_counterpart_whatever_its_padding(tmp_path):
    model, other = tiny("llama"), torch.tensor([[9, 8, 7, 6, 5], [4, 4, 3, 0, 0]])
    with ac.record(model) as recording, pytest.warns(UserWarning, match="token id"):
        model(other, attention_mask=other > 0)
        recording.save(tmp_path / "other.h5")
    with intervene(model, patched=[(0, 1), (1, 0, 2, 0)], against=recording.replay()):
        padded = model(IDS, attention_mask=LEFT_PADDED).logits[1, 2:]
    with intervene(model, patched=[(0, 1), (1, 0, 2, 0)], against=lambda: model(other[1:, :3])):
        close(padded.detach(), model(IDS[1:, 2:]).logits[0])


def test_on_edges_a_patch_swaps_the_messages_along_them():
    model, (x, other) = gnn.GATConv(8, 4, heads=2, add_self_loops=False, bias=False).eval(), X[:2]

    def along_edges(x):
        weights = model(x, EDGES, return_attention_weights=True)[1][1]
        return weights[..., None] * model.lin(x).view(5, 2, 4)[EDGES[0]]

    expected = along_edges(x)
    expected[1:3, 1], expected[3, 0] = along_edges(other)[1:3, 1], 0  # the first is a repeated edge
    with intervene(model, patched=[(0, 1, 2, 1)], closed=[(0, 0, 0, 2)], against=lambda: model(other, EDGES)):
        close(model(x, EDGES).detach(), torch.zeros(5, 2, 4).index_add(0, EDGES[1], expected).flatten(1))


def test_built_in_models_take_patches(path):  # noqa: F811
    model, run = ac.rebuild(path), read_record(path)
    graph, own = run.graph, model._logits()
    queries, keys = run.layers[1].heads[0].block(slice(None)).nonzero()
    samples = graph.sample_bounds.searchsorted(queries, "right") - 1
    starts = graph.sample_starts[samples]
    edges = np.column_stack(np.broadcast_arrays(samples, 1, 0, queries - starts, keys - starts))
    with intervene(model, closed=edges):
        close(model._logits(), silenced := model._logits(silenced=[(1, 0)]))
    assert not torch.allclose(own, silenced, atol=1e-3)

    everything = [(layer, head) for layer in range(2) for head in range(len(run.layers[0].heads))]
    with intervene(model, prior=True, masked_keys=[0], patched=everything, against=model):
        close(model._logits(), own)
    with intervene(model, averaged=everything, against=model.predict):
        averaged = model._logits()
    with intervene(model, prior=True, masked_keys=[0], averaged=everything, against=model):
        close(model._logits(), averaged)


def generated(model, ids, mask, **options):
    """The text without its last token, and the logits of each step."""
    made = model.generate(
        ids,
        attention_mask=mask,
        max_new_tokens=3,
        output_logits=True,
        return_dict_in_generate=True,
        **options,
    )
    return made.sequences[:, :-1], torch.stack(made.logits, 1)


CHANGES = {"masked_keys": [1, 5], "silenced": [(0, 1)], "closed": [(1, 0, 4, 3), (0, 1, 1, 6, 4)]}


@pytest.mark.parametrize(
    ("kind", "implementation", "options"),
    [
        ("gpt2", "eager", {}),
        ("gpt2", "sdpa", {"use_cache": False}),
        ("llama", "sdpa", {"cache_implementation": "static"}),
        ("mistral", "sdpa", {}),
        ("lora", "sdpa", {}),
    ],
)
def test_each_step_of_generate_equals_one_pass_over_the_whole_text(kind, implementation, options):
    model = tiny(
        "llama" if kind == "lora" else kind, implementation, sliding_window=3 if kind == "mistral" else None
    )
    if kind == "lora":
        import peft

        model = peft.get_peft_model(
            model, peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)
        ).eval()
    changes = CHANGES | {"averaged": [(1, 2)], "against": lambda: model(IDS[:1])}
    with intervene(model, **changes):
        text, steps = generated(model, IDS, LEFT_PADDED, **options)
    mask = torch.cat([LEFT_PADDED, torch.ones(2, 2).long()], 1)
    inputs = {"attention_mask": mask, "position_ids": (mask.cumsum(1) - 1).clamp(0)}
    with intervene(model, **changes):
        close(steps, model(text, **inputs).logits[:, 4:])
    assert not torch.allclose(steps, model(text, **inputs).logits[:, 4:], atol=1e-3)
    assert hook_count(model) == 0


def test_a_key_masked_during_generate_and_beam_search_equals_the_models_own_mask():
    model, own_mask = tiny("gpt2"), LEFT_PADDED.clone()
    own_mask[0, 0] = own_mask[1, 2] = 0
    model.transformer.wpe.weight.data.zero_()  # the mask would shift the positions too
    for beams in (1, 2):
        with intervene(model, masked_keys=[0]):
            steps = generated(model, IDS, LEFT_PADDED, num_beams=beams)[1]
        close(steps, generated(model, IDS, own_mask, num_beams=beams)[1])


def test_a_patch_of_the_prompt_holds_through_generate():
    model, other, seen = tiny("gpt2"), IDS[:1] + 9, []
    projection = model.transformer.h[0].attn.c_proj
    with projection.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        model(other)
    every_head = [(0, head) for head in range(model.config.n_head)]
    with projection.register_forward_pre_hook(lambda _, inputs: seen.pop() if seen else None):
        expected = generated(model, IDS[:1], LEFT_PADDED[:1])[1]
    with intervene(model, patched=every_head, against=lambda: model(other)):
        close(generated(model, IDS[:1], LEFT_PADDED[:1])[1], expected)


@pytest.mark.parametrize("kind", ["t5", "bart"])
def test_a_translation_equals_one_pass_over_source_and_target(kind):
    model, ids = tiny(kind, forced_eos_token_id=None), IDS.flip(1)
    changes = {"masked_keys": [1], "silenced": [(0, 1), (3, 0)], "closed": [(5, 0, 5, 0), (0, 2, 1, 7, 6)]}
    with intervene(model, **changes):
        text, steps = generated(model, ids, (ids > 0).long())
    with intervene(model, **changes):
        close(steps, model(ids, (ids > 0).long(), decoder_input_ids=text).logits)


def test_a_cache_from_outside_the_block_is_refused():
    model = tiny("gpt2")
    for is_first in (True, False):
        cache = model(IDS[:1]).past_key_values
        with pytest.raises(AttngraphError, match="filled"), intervene(model, prior=True):
            if not is_first:
                model(IDS[:1])
            model(IDS[:1, :1], past_key_values=cache)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"closed": [(0, 0, 9, 1)]}, r"edge \(0, 0, 9, 1\) of `closed=` is in no sample"),
        ({"closed": [(3, 0, 0, 1, 1)]}, "is in no sample"),
        ({"closed": (0, 0, 1, 1)}, "lists .layer, head, query, key."),
        ({"closed": [(0, 1)]}, "lists .layer, head, query, key."),
        ({"closed": [(0, 0, -1, 1)]}, "at least 0"),
        ({"closed": [(0, 2, 1, 1)]}, "head 2 is out of range"),
        ({"patched": [(0, 0)]}, "give both"),
        ({"against": OTHER}, "give both"),
        ({"averaged": [(1, 0)], "against": OTHER}, "layer 1 is out of range"),
        ({"patched": [(0, 0)], "against": OTHER[:, :4]}, "has 5 nodes, and its counterpart .* has 4"),
        ({"patched": [(0, 0)], "against": OTHER[:2]}, "3 samples, and `against=` has 2"),
        ({"patched": [(0, 0)], "against": [OTHER]}, "must be a function"),
        ({"patched": [(0, 0)], "against": lambda: None}, "did not call the model"),
    ],
)
def test_what_does_not_fit_is_refused(options, message):
    model, other = Written().eval(), options.get("against")
    if isinstance(other, torch.Tensor):
        options = options | {"against": lambda: model(other)}
    with pytest.raises(UsageError, match=message), intervene(model, **options):
        model(X)
    assert hook_count(model) == 0
