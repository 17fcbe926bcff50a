"""Text that is generated with a key-value cache, against one pass over the whole text."""

import copy

import peft
import pytest
import torch
import transformers
from own.architectures.of_transformers import REAL
from own.generating import alone, assert_saved, matrices_of, node_data, tiny
from own.layers import Calls, close, heads_of

from attention_capture import AttngraphError, record

LEFT = torch.tensor([[0, 0, 5, 6, 7], [8, 9, 10, 11, 12]])


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def assert_texts(run, model, texts):
    assert [node_data(run, sample)["token_id"].tolist() for sample in range(run.samples)] == texts
    for sample, text in enumerate(texts):
        assert_saved(run, sample, alone(model, text))


def generating(recorded, model, ids=LEFT, reading=None, **options):
    """The run, and each returned text without its padding and its last token."""
    texts, options = (
        [],
        {"attention_mask": (ids > 0).long(), "max_new_tokens": 4, "suppress_tokens": [0]} | options,
    )
    run = recorded(reading or model, lambda: texts.extend(model.generate(input_ids=ids, **options)))
    return run, [text[text > 0][:-1].tolist() for text in texts]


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


@pytest.mark.parametrize(
    "options",
    [
        {"prefill_chunk_size": 2},
        {"prefill_chunk_size": 2, "cache_implementation": "static"},
        {"num_beams": 3, "num_return_sequences": 3, "do_sample": True},
        {"guidance_scale": 2.0},
    ],
    ids=str,
)
def test_the_samples_are_the_texts_that_were_returned(recorded, options):
    model = tiny("llama")
    run, texts = generating(recorded, model, **options)
    assert_texts(run, model, texts)


@pytest.mark.parametrize("wrapped", [False, True])
def test_an_assistants_drafts_and_its_own_attention_are_not_recorded(recorded, wrapped):
    model = tiny("llama")
    outer = Calls(None, model=model) if wrapped else model
    run, texts = generating(recorded, model, LEFT[1:], outer, assistant_model=tiny("llama"), max_new_tokens=6)
    assert_texts(run, model, texts)
    assert node_data(run, 0)["part"].tolist() == ["prompt"] * 5 + ["answer"] * 5


def test_the_filler_after_a_stopping_criterion_is_no_node(recorded):
    model = tiny("llama")
    stop = [lambda ids, _: torch.tensor([ids.shape[1] == 7, False])]
    options = {
        "eos_token_id": 2,
        "min_new_tokens": 4,
        "stopping_criteria": transformers.StoppingCriteriaList(stop),
    }
    run, texts = generating(recorded, model, **options)
    assert list(map(len, texts)) == [4, 8]
    assert_texts(run, model, texts)


@pytest.mark.parametrize("kind", [peft.PromptTuningConfig, peft.PromptEncoderConfig, peft.PrefixTuningConfig])
def test_learned_prompts_are_extra_tokens_and_learned_keys_a_remainder(recorded, kind):
    model = peft.get_peft_model(tiny("llama", "eager"), kind(task_type="CAUSAL_LM", num_virtual_tokens=2))
    run, texts = generating(recorded, model)
    own = matrices_of(model(input_ids=torch.tensor(texts[1:]), output_attentions=True))
    if kind is peft.PrefixTuningConfig:
        assert_saved(run, 1, [weights[:, :, 2:] for weights in own])
        assert list(run.provenance["remainders"].values()) == ["learned keys"] * 2
    else:
        assert_saved(run, 1, own)
        assert node_data(run, 1)["extra_token"].tolist() == [True] * 2 + [False] * 8
    assert [token for token in node_data(run, 0)["token_id"] if token >= 0] == texts[0]


@pytest.mark.parametrize("part", ["model", "model.layers.1"])
def test_a_part_of_the_model_has_the_same_texts(recorded, part):
    model = tiny("llama")
    end = int(
        model.generate(LEFT, attention_mask=(LEFT > 0).long(), max_new_tokens=2, suppress_tokens=[0])[0, -1]
    )
    run, texts = generating(recorded, model, reading=model.get_submodule(part), eos_token_id=end)
    assert len(texts[0]) < 6
    for sample, text in enumerate(texts):
        assert_saved(run, sample, alone(model, text)[-run.layers :])


def test_generate_is_as_before_once_the_block_ends(recorded):
    before = transformers.GenerationMixin.generate
    generating(recorded, tiny("gpt2"))
    assert transformers.GenerationMixin.generate is before


def test_a_text_that_the_model_did_not_read_is_refused(recorded):
    def other_text(model, input_ids, **options):
        return transformers.GenerationMixin._sample(model, input_ids, **options) + 1

    with pytest.raises(AttngraphError, match="cannot be found among the tokens"):
        generating(recorded, tiny("gpt2"), custom_generate=other_text)


def test_a_second_turn_on_the_same_cache_is_one_text(recorded):
    model, texts = tiny("llama"), []

    def talk():
        cache = transformers.DynamicCache()
        first = model.generate(LEFT[1:], cache=cache, max_new_tokens=2)
        both = torch.cat([first, LEFT[1:, :3]], 1)
        texts.extend(
            model.generate(both, attention_mask=torch.ones_like(both), cache=cache, max_new_tokens=3)
        )

    run = recorded(model, talk)
    assert_texts(run, model, [texts[0][:-1].tolist()])
    assert (node_data(run, 0)["part"] == "answer").nonzero()[0].tolist() == [5, 6, 10, 11]


def test_each_continuation_of_a_shared_prompt_has_its_own_copy_of_it(recorded):
    model = tiny("llama")

    def ask():
        cache = model(torch.tensor([[5, 6, 7]])).cache
        model(torch.tensor([[8, 9]]), cache=copy.deepcopy(cache))
        model(torch.tensor([[20, 21]]))
        cache.batch_repeat_interleave(2)
        model(torch.tensor([[10, 11], [12, 13]]), cache=cache)

    assert_texts(
        recorded(model, ask), model, [[5, 6, 7, 8, 9], [20, 21], [5, 6, 7, 10, 11], [5, 6, 7, 12, 13]]
    )


def test_a_static_cache_that_was_reset_keeps_its_texts_apart(recorded):
    model, texts = tiny("llama"), []
    cache = transformers.StaticCache(model.config, 12)

    def twice():
        for ids in (LEFT[1:], LEFT[1:, 3:]):
            texts.append(model.generate(ids, cache=cache, max_new_tokens=3)[0, :-1].tolist())
            cache.reset()

    assert_texts(recorded(model, twice), model, texts)


def test_drafts_that_a_loop_of_ones_own_cuts_from_the_cache_are_no_nodes(recorded):
    model = tiny("llama")

    def draft():
        cache = model(torch.tensor([[5, 6]])).cache
        for tokens in ([7, 8, 40], [9, 41, 42]):
            model(torch.tensor([tokens]), cache=cache)
            cache.crop(-sum(token >= 40 for token in tokens))

    with pytest.warns(UserWarning, match="lacks 2 continuations"):
        assert_texts(recorded(model, draft), model, [[5, 6, 7, 8, 9]])


def test_beams_of_ones_own_are_those_of_the_last_step(recorded):
    model = tiny("llama")

    def search():
        cache = model(torch.tensor([[5, 6], [5, 6]])).cache
        model(torch.tensor([[7], [8]]), cache=cache)
        cache.reorder_cache(torch.tensor([1, 1]))
        model(torch.tensor([[9], [10]]), cache=cache)

    with pytest.warns(UserWarning, match="lacks 1 continuation "):
        assert_texts(recorded(model, search), model, [[5, 6, 8, 9], [5, 6, 8, 10]])


class Decoder(torch.nn.Module):
    """Its cache is a list with the keys and values of each layer."""

    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(60, 8)
        self.layers = torch.nn.ModuleList(Calls(self.attend, qkv=torch.nn.Linear(8, 24)) for _ in range(2))

    @staticmethod
    def attend(layer, x, past):
        q, k, v = layer.qkv(x).unflatten(2, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        k, v = (k, v) if past is None else (torch.cat([past[0], k], 2), torch.cat([past[1], v], 2))
        is_open = torch.ones(q.shape[2], k.shape[2], dtype=bool).tril(k.shape[2] - q.shape[2])
        layer.own = (q @ k.mT).masked_fill(~is_open, -torch.inf).softmax(-1)
        return x + (layer.own @ v).transpose(1, 2).flatten(2), (k, v)

    def forward(self, tokens, memory=(None, None)):
        x, kept = self.embed(tokens), []
        for layer, past in zip(self.layers, memory, strict=True):
            x, own = layer(x, past)
            kept.append(own)
        return x @ self.embed.weight.T, kept


def continued(wrapper, text, has_cache):
    memory, new = (None, None), text
    for _ in range(3):
        logits, memory = wrapper.decoder(new, memory) if has_cache else wrapper.decoder(text)
        wrapper.read, new = text, torch.multinomial(logits[:, -1].softmax(-1), 1)
        text = torch.cat([text, new], 1)


@pytest.mark.parametrize("where", ["outside", "method", "forward"])
@pytest.mark.parametrize("has_cache", [True, False])
def test_a_loop_over_a_decoder_of_ones_own(recorded, where, has_cache):
    wrapper = Calls(continued, decoder=Decoder())
    model = wrapper.decoder if where == "outside" else wrapper
    loop = wrapper if where == "forward" else lambda *given: continued(wrapper, *given)
    if where == "forward" and not has_cache:
        with pytest.raises(AttngraphError, match="record the module that this loop calls"):
            recorded(model, lambda: loop(LEFT, has_cache))
        return
    run = recorded(model, lambda: loop(LEFT, has_cache))
    wrapper.decoder(wrapper.read)
    assert run.samples == 2
    assert_saved(run, 1, [layer.own[1].numpy() for layer in wrapper.decoder.layers])
    assert node_data(run, 1)["part"].tolist() == ["prompt"] * 5 + ["answer"] * 2


def test_a_cache_from_before_the_recording_is_refused():
    model = tiny("gpt2")
    cache = model(torch.randint(3, 60, (1, 5))).past_key_values
    with pytest.raises(AttngraphError, match="cache that was filled before"), record(model):
        model(torch.tensor([[7]]), past_key_values=cache)


@pytest.mark.parametrize("turn", [[], [20, 21]])
def test_an_answers_last_token_stays_one_when_a_later_call_reads_it(recorded, turn):
    model, options = tiny("llama"), {"min_new_tokens": 3, "max_new_tokens": 3}

    def converse():
        first = model.generate(LEFT[1:], return_dict_in_generate=True, **options)
        ids = torch.cat([first.sequences, torch.tensor([turn], dtype=torch.long)], dim=1)
        model.generate(
            ids, attention_mask=torch.ones_like(ids), past_key_values=first.past_key_values, **options
        )

    parts = node_data(recorded(model, converse), 0)["part"].tolist()
    assert parts == ["prompt"] * 5 + ["answer"] * 3 + ["prompt"] * len(turn) + ["answer"] * 2
