"""Text that is generated with a key-value cache, against one pass over the whole text."""

import pytest
import torch
import transformers
from own.architectures.of_transformers import REAL, SIZES
from own.layers import close, heads_of

from attention_capture import AttngraphError, record


def tiny(kind, implementation="sdpa", **options):
    known = transformers.AutoConfig.for_model(kind).to_dict()
    tokens = {"pad_token_id": 0, "eos_token_id": None, "bos_token_id": 1, "decoder_start_token_id": 1}
    sizes = {name: size for name, size in SIZES.items() if name in known}
    config = transformers.AutoConfig.for_model(kind, **sizes | tokens | options)
    auto = (
        transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    )
    return auto.from_config(config, attn_implementation=implementation).eval()


@pytest.mark.parametrize("prompts", [1, 4])
@pytest.mark.parametrize(
    ("kind", "implementation", "cache"),
    [
        ("gpt2", "sdpa", None),
        ("gpt2", "eager", None),
        ("llama", "sdpa", "static"),
        ("mistral", "eager", None),
        ("gpt_oss", "eager", None),
    ],
)
def test_the_steps_join_into_the_matrix_of_one_pass(recorded, kind, implementation, cache, prompts):
    model, real, texts = (
        tiny(kind, implementation, sliding_window=3 if kind in ("mistral", "gpt_oss") else None),
        REAL.flip(1)[:prompts],
        [],
    )
    ids = torch.randint(3, 60, real.shape)
    options = {"attention_mask": real.long(), "max_new_tokens": 4, "cache_implementation": cache}
    run = recorded(model, lambda: texts.append(model.generate(ids, **options)))
    whole, real = texts[0][:, :-1], torch.cat([real, torch.ones(prompts, 3, dtype=torch.bool)], 1)
    steps = [[heads_of(run, layer, sample=sample) for sample in range(prompts)] for layer in range(2)]
    prior = run.graph(layer=0, sample=prompts - 1).prior.to_numpy()
    assert (run.samples, run.stacks) == (prompts, {"main": [0, 1]})
    for sample in range(prompts):
        text = whole[sample, real[sample]]
        assert run.graph(sample=sample).node_data["token_id"].tolist() == text.tolist()
        model.set_attn_implementation("eager")
        for layer, own in enumerate(model(text[None], output_attentions=True).attentions):
            close(steps[layer][sample], own[0])
    del run
    close(prior, recorded(model, lambda: model(text[None])).graph(layer=0).prior.to_numpy())


@pytest.mark.parametrize("kind", ["t5", "bart"])
def test_translation_keeps_its_encoder_and_its_cross_attention(recorded, kind):
    model, texts = tiny(kind, forced_eos_token_id=None), []
    inputs = {"input_ids": torch.randint(3, 60, (4, 8)), "attention_mask": REAL.long()}
    run = recorded(model, lambda: texts.append(model.generate(**inputs, max_new_tokens=4)))
    steps = [heads_of(run, layer, sample=1) for layer in range(6)]
    tokens = run.graph(layer=5, sample=1).node_data["token_id"].tolist()
    assert tokens == [*inputs["input_ids"][1, :5], *texts[0][1, :-1]]
    del run
    whole = recorded(model, lambda: model(**inputs, decoder_input_ids=texts[0][:, :-1]))
    for layer, weights in enumerate(steps):
        close(weights, heads_of(whole, layer, sample=1))


@pytest.mark.parametrize("kind", ["t5", "bart"])
def test_a_decoder_that_reads_the_encoders_own_tokens_has_its_own_nodes(recorded, kind):
    model, ids = tiny(kind), torch.randint(3, 60, (1, 6))
    for inputs, tokens in (({"labels": ids}, [1, *ids[0, :-1]]), ({"decoder_input_ids": ids}, [*ids[0]])):
        graph = recorded(model, lambda inputs=inputs: model(ids, **inputs)).graph(layer=5)
        assert graph.node_data["token_id"].tolist() == [*ids[0], *tokens]
        assert graph.node_data["sequence"].tolist() == ["encoder"] * 6 + ["decoder"] * 6
        del graph


def test_two_generations_are_two_samples(recorded):
    model = tiny("gpt2")
    run = recorded(
        model, lambda: [model.generate(torch.randint(3, 60, (1, n)), max_new_tokens=n) for n in (1, 4)]
    )
    assert [run.graph(sample=sample).size for sample in range(run.samples)] == [1, 7]


def test_beam_search_says_what_its_sample_is(recorded):
    model = tiny("gpt2")
    with pytest.warns(UserWarning, match="beam search"):
        recorded(model, lambda: model.generate(torch.randint(3, 60, (1, 5)), max_new_tokens=5, num_beams=3))


def test_a_cache_from_before_the_recording_is_refused():
    model = tiny("gpt2")
    cache = model(torch.randint(3, 60, (1, 5))).past_key_values
    with pytest.raises(AttngraphError, match="cache that was filled before"), record(model):
        model(torch.tensor([[7]]), past_key_values=cache)
