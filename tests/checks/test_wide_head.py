"""Logits that are computed only where they are read give what the whole pass gives."""

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from checks.test_intervene import IDS, hook_count
from checks.test_replay import influence_of, row_norms

import netsci
from attention_capture import AttngraphError, record
from attention_capture.replaying import wide_head

pytestmark = pytest.mark.filterwarnings("ignore:nodes are named by token id")
INPUTS = {"input_ids": IDS.flip(1), "attention_mask": IDS.flip(1) > 0}


def wide(name):
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    kind, more = {
        "gpt2": (transformers.AutoModelForCausalLM, {"initializer_range": 0.5}),
        "bert": (transformers.AutoModelForMaskedLM, {"initializer_range": 0.5, "intermediate_size": 8}),
        "t5": (transformers.AutoModelForSeq2SeqLM, {"d_kv": 4, "d_ff": 8, "num_decoder_layers": 1}),
    }[name]
    model = kind.from_config(transformers.AutoConfig.for_model(name, **sizes, **more)).eval()
    if (bias := model.get_output_embeddings().bias) is not None:
        torch.nn.init.normal_(bias)
    return model


@pytest.mark.parametrize("name", ["gpt2", "bert", "t5"])
def test_verify_and_explain_give_what_they_give_through_the_whole_pass(replayed, name):
    model, found, ends = wide(name), [], []
    inputs = INPUTS | ({"decoder_input_ids": torch.tensor([[1, 2, 3], [4, 5, 6]])} if name == "t5" else {})
    for logits in (lambda output: output.logits, lambda output: output.logits + 0):
        run, replay = replayed(model, inputs, logits=logits)
        finished = []
        with model.register_forward_hook(lambda *_, finished=finished: finished.append(1)):
            results = netsci.verify(run, replay, overwrite=True)
        effects = netsci.explain(run, replay, overwrite=True).edge_list(slice(0, run.size))
        found.append((results, influence_of(run), np.sort(effects["value"])))
        ends.append(len(finished))
    (short, short_influence, short_effects), (whole, influence, effects) = found
    assert ends[0] == 0 < ends[1] and hook_count(model) == 0
    for table in ("knockouts", "deletion"):
        pd.testing.assert_frame_equal(getattr(short, table), getattr(whole, table), atol=1e-5)
    np.testing.assert_allclose(short_influence, influence, atol=1e-5)
    np.testing.assert_allclose(short_effects, effects, atol=1e-4)


@pytest.mark.parametrize("change", ["none", "in place", "by a hook"])
def test_influence_is_that_of_the_logits_which_the_model_gives(replayed, change):
    model, factors = wide("gpt2"), torch.linspace(2, -2, 50)
    if change == "in place":
        model.register_forward_hook(lambda _, __, output: (output.logits.mul_(factors), None)[1])
    if change == "by a hook":
        model.lm_head.register_forward_hook(lambda _, __, output: output * factors)
    run, replay = replayed(model, INPUTS, logits=lambda output: output.logits)
    netsci.verify(run, replay)
    embedded = model.transformer.wte(INPUTS["input_ids"][0])
    expected = row_norms(lambda x: model(inputs_embeds=x[None]).logits[0].max(1).values, embedded)
    np.testing.assert_allclose(influence_of(run), expected, atol=1e-4)


@pytest.mark.parametrize("change", ["weights", "hook", "module"])
def test_a_head_that_changed_since_the_replay_is_refused(replayed, change):
    model = wide("bert")
    run, replay = replayed(model, INPUTS, logits=lambda output: output.logits)
    if change == "weights":
        model.get_output_embeddings().bias.data[3] += 1
    elif change == "hook":
        model.get_output_embeddings().register_forward_hook(lambda _, __, output: 2 * output)
    else:
        model.cls.predictions.decoder = torch.nn.Linear(8, 50).eval()
    with pytest.raises(AttngraphError, match="has changed"):
        netsci.verify(run, replay)


def test_short_passes_that_share_a_product_each_get_their_own_logits(tmp_path, monkeypatch):
    monkeypatch.setattr(wide_head, "_ROWS_TOGETHER", 9)  # so the passes go as 4 + 5, 6 + 3 and 7
    model, found = wide("gpt2"), []
    with record(model) as recording:
        for length in (4, 5, 6, 3, 7):
            model(torch.randint(50, (1, length)))
    run = netsci.load(recording.save(tmp_path / "short.h5"))
    for logits in (lambda output: output.logits, lambda output: output.logits + 0):
        found.append(netsci.verify(run, recording.replay(logits=logits), overwrite=True))
    for table in ("knockouts", "deletion"):
        pd.testing.assert_frame_equal(*(getattr(each, table) for each in found), atol=1e-5)
