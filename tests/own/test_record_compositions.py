"""Small models composed at random, against one plain eager pass over each text alone.

ATTNGRAPH_DRAWS=500 runs the whole, and `-s` shows the counts.
"""

import copy
import os
import random
import warnings
from collections import Counter
from dataclasses import dataclass
from functools import cache

import peft
import torch
from own.generating import assert_saved, eager, matrices_of, node_data, tiny
from torch import nn
from transformers import DynamicCache, StaticCache

import netsci
from attention_capture import AttngraphError, record

DRAWS = int(os.environ.get("ATTNGRAPH_DRAWS", "20"))
NEW, LEARNED = 4, 3  # tokens that are generated, and those of a prefix or a soft prompt
TOLERANCES = {"float32": 1e-4, "float16": 0.01, "bfloat16": 0.05, "autocast": 0.05}
SEARCHES = {
    "greedy": {},
    "sampling": {"do_sample": True, "num_return_sequences": 2},
    "beams": {"num_beams": 3},
    "two beams": {"num_beams": 3, "num_return_sequences": 2},
    "drafts": {"prompt_lookup_num_tokens": 2},
}


@dataclass
class Draw:
    seed: int
    kind: str
    implementation: str
    driver: str
    mask: str
    side: str
    cache: str
    prefix: str
    wrapper: str
    precision: str
    ends_early: bool


def drawn(seed):
    """Only what the models themselves support is drawn."""
    pick = random.Random(seed).choice
    kind = pick(["llama", "llama", "gpt2", "mistral", "t5", "bart"])
    is_causal = kind not in ("t5", "bart")
    driver = pick(["one pass", "one pass", "loop", *SEARCHES])
    prefix = pick(["none", "none", "embeddings", "soft", "keys"] if is_causal else ["none", "embeddings"])
    if driver == "drafts" or (
        kind == "mistral" and prefix in ("soft", "keys")
    ):  # padding would fill its window
        prefix = "none"
    mask = (
        pick(["2d", "2d", "4d", "packed"])
        if driver == "one pass" and prefix == "none" and is_causal
        else "2d"
    )
    caches = ["dynamic"]
    if driver not in ("drafts", "one pass"):
        caches += ["static"] * (is_causal or driver != "loop") + ["none"] * (prefix == "none")
    side = pick(["left", "right"]) if driver == "one pass" or not is_causal else "left"
    precisions = ["float32", "float32", *TOLERANCES]
    own_cache = pick(caches)
    if (prefix, own_cache) == ("keys", "static"):  # the cache would hold two types at once
        precisions.remove("autocast")
    return Draw(
        seed,
        kind,
        pick(["sdpa", "eager"]),
        driver,
        "2d" if (mask, kind) == ("4d", "mistral") else mask,
        "right" if kind == "bart" else side,  # its positions do not skip padding
        own_cache,
        prefix,
        pick(["none", "lora", "method", "forward"]),
        pick(precisions),
        pick([False, True]) and driver != "one pass",
    )


@cache
def base_model(kind, implementation):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        options = {"mistral": {"sliding_window": 3}, "bart": {"forced_eos_token_id": None}}
        return tiny(kind, implementation, **options.get(kind, {}))


class Wrapper(nn.Module):
    def __init__(self, model, learned):
        super().__init__()
        self.model, self.learned = model, learned

    def forward(self, work, *inputs):
        return work(*inputs)


class Composition:
    def __init__(self, draw):
        torch.manual_seed(draw.seed)
        self.draw, self.model = draw, copy.deepcopy(base_model(draw.kind, draw.implementation))
        config = self.model.config
        self.is_causal, self.embed = not config.is_encoder_decoder, self.model.get_input_embeddings()
        shape = (LEARNED, config.hidden_size)
        if draw.prefix == "keys":
            shape = (2, 2, *self.model(torch.ones(1, LEARNED, dtype=int)).cache.layers[0].keys.shape)
        self.learned = nn.Parameter(torch.randn(shape) / 4)
        if draw.wrapper == "lora":
            task, names = "CAUSAL_LM" if self.is_causal else "SEQ_2_SEQ_LM", ["q", "q_proj", "c_attn"]
            lora = peft.LoraConfig(task_type=task, r=2, target_modules=names, init_lora_weights=False)
            self.model = peft.get_peft_model(self.model, lora).eval()
        self.outer = Wrapper(self.model, self.learned).eval()
        self.outer.to(torch.float32 if draw.precision == "autocast" else getattr(torch, draw.precision))
        lengths = torch.randint(2, 7, (1 if draw.driver == "drafts" else int(torch.randint(1, 4, ())),))
        self.prompts = [torch.randint(3, 7 if draw.driver == "drafts" else 60, (n,)) for n in lengths]
        ids = nn.utils.rnn.pad_sequence(self.prompts, batch_first=True, padding_side=draw.side)
        extra = int(torch.randint(0, 2, ())) * (draw.driver != "drafts")  # then no line is full
        self.ids = nn.functional.pad(ids, (extra, 0) if draw.side == "left" else (0, extra))

    def inputs(self, model, ids):
        real, prefix = ids > 0, self.draw.prefix
        inputs, dtype = {"input_ids": ids}, model.dtype
        if prefix in ("embeddings", "soft"):
            inputs = {"inputs_embeds": model.get_input_embeddings()(ids)}
        if prefix == "soft":
            learned = self.learned.to(dtype).expand(len(ids), -1, -1)
            inputs["inputs_embeds"] = torch.cat([learned, inputs["inputs_embeds"]], 1)
        if prefix == "keys":
            options = SEARCHES.get(self.draw.driver, {}) if model is self.model else {}
            lines = len(ids) * options.get("num_beams", options.get("num_return_sequences", 1))
            is_static = self.draw.cache == "static" and model is self.model
            inputs["cache"] = StaticCache(model.config, 16) if is_static else DynamicCache()
            for layer, own in enumerate(self.learned.to(dtype).expand(-1, -1, lines, -1, -1, -1)):
                inputs["cache"].update(*own, layer)
        if prefix in ("soft", "keys"):
            real = nn.functional.pad(real, (LEARNED, 0), value=True)
        inputs["attention_mask"] = real.long()
        if self.is_causal:
            inputs["position_ids"] = (real.cumsum(1) - 1).clamp(min=0)[:, LEARNED * (prefix == "keys") :]
        return inputs

    def run(self, ids, targets, end):
        """The tokens that follow each prompt."""
        with torch.autocast("cpu", enabled=self.draw.precision == "autocast"):
            torch.manual_seed(self.draw.seed)
            driver = {"one pass": self.one_pass, "loop": self.loop}.get(self.draw.driver, self.generate)
            return driver(ids, targets, self.inputs(self.model, ids), end)

    def one_pass(self, ids, targets, inputs, end):
        if self.draw.mask == "packed":
            positions = torch.cat([torch.arange(len(prompt)) for prompt in self.prompts])
            inputs = {"input_ids": ids[ids > 0][None], "position_ids": positions[None], "use_cache": False}
        if self.draw.mask == "4d":
            is_open = (ids > 0)[:, None, None] & torch.ones(ids.shape[1], ids.shape[1]).tril().bool()
            inputs["attention_mask"] = torch.where(is_open, 0, -1e9).to(self.model.dtype)
        if not self.is_causal:
            inputs["decoder_input_ids"] = targets
        self.model(**inputs)
        return [[] if self.is_causal else [8, 9, None]] * len(ids)

    def generate(self, ids, targets, inputs, end):
        if self.draw.cache == "static" and "cache" not in inputs:
            inputs["cache_implementation"] = "static"
        inputs |= SEARCHES[self.draw.driver] | {"use_cache": self.draw.cache != "none"}
        texts = self.model.generate(**inputs, max_new_tokens=NEW, eos_token_id=end, suppress_tokens=[0])
        return texts[:, ids.shape[1] * ("input_ids" in inputs) if self.is_causal else 1 :].tolist()

    def loop(self, ids, targets, inputs, end):
        name, has_cache = "input_ids" if self.is_causal else "decoder_input_ids", self.draw.cache != "none"
        self.model.generation_config.eos_token_id = end
        if self.draw.cache == "static":
            inputs.setdefault("cache", StaticCache(self.model.config, 16))
        if not self.is_causal:
            inputs[name] = targets[:, :1].clone()
        answers, is_done = [], torch.zeros(len(ids), 1, dtype=bool)
        for _ in range(NEW):
            output = self.model(**inputs, use_cache=has_cache)
            answers.append((output.logits[:, -1, 1:].argmax(-1, keepdim=True) + 1) * ~is_done)
            is_done = is_done | (answers[-1] == end)
            if is_done.all():
                break
            if self.is_causal:
                inputs["attention_mask"] = nn.functional.pad(inputs["attention_mask"], (0, 1), value=1)
                positions = inputs["position_ids"]
                inputs["position_ids"] = torch.cat([positions, positions[:, -1:] + 1], 1)[:, -has_cache:]
            if has_cache:
                inputs = {key: inputs[key] for key in ("attention_mask", "position_ids") if key in inputs}
                inputs |= {name: answers[-1], "cache": output.cache}
                if not self.is_causal:
                    inputs["encoder_outputs"] = (output.encoder_last_hidden_state,)
            else:
                inputs[name] = torch.cat([inputs[name], answers[-1]], 1)
        return torch.cat(answers, 1).tolist()

    def check(self, path):
        draw = self.draw
        given = self.ids, torch.tensor([[1, 8, 9]]).repeat(len(self.ids), 1)
        end = self.run(*given, None)[0][1] if draw.ends_early else None
        is_within = draw.wrapper in ("method", "forward")
        with record(self.outer if is_within else self.model) as recording:
            answers = (
                self.outer(self.run, *given, end) if draw.wrapper == "forward" else self.run(*given, end)
            )
        run = netsci.load(recording.save(path, overwrite=True))
        assert (run.samples, run.provenance["left_out"]) == (len(answers), {})
        assert "warnings" not in run.provenance
        plain = eager(self.model)
        for sample, answer in enumerate(answers):
            prompt = self.prompts[sample * len(self.prompts) // len(answers)].tolist()
            answer = answer[: answer.index(end)] if end is not None and end in answer else answer[:-1]
            inputs = self.inputs(plain, torch.tensor([prompt + answer if self.is_causal else prompt]))
            if not self.is_causal:
                inputs["decoder_input_ids"], prompt = torch.tensor([[1, *answer]]), [*prompt, 1]
            expected = matrices_of(plain(**inputs, output_attentions=True))
            if draw.prefix == "keys":
                expected = [weights[:, :, LEARNED:] for weights in expected]
                assert set(run.provenance["remainders"].values()) == {"learned keys"}
            assert_saved(run, sample, expected, tolerance=TOLERANCES[draw.precision])
            prompt, data = [-1] * LEARNED * (draw.prefix == "soft") + prompt, node_data(run, sample)
            assert data["token_id"].tolist() == prompt + answer
            if draw.driver in SEARCHES or (draw.driver == "loop" and answer):
                assert data["part"].tolist() == ["prompt"] * len(prompt) + ["answer"] * len(answer)


@torch.no_grad()
def test_no_draw_is_wrong_and_few_are_refused(tmp_path):
    counts, wrong = Counter(), []
    for draw in map(drawn, range(DRAWS)):
        try:
            with warnings.catch_warnings(action="ignore"):
                Composition(draw).check(tmp_path / "run.h5")
            counts["right"] += 1
        except AttngraphError as refusal:
            counts["refused"] += 1
            print(draw, refusal)
        except AssertionError as error:
            wrong.append(f"{draw}: {error}")
    print(f"{counts['right']} right, {counts['refused']} refused, {len(wrong)} wrong")
    assert not wrong, "\n".join(wrong)
    assert counts["refused"] <= 0.05 * DRAWS
