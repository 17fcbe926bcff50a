"""Long attention takes the room of the model's queries and keys, and still gives the model's own weights."""

import json
import tracemalloc
import weakref

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
import transformers
from bare_reader import read_group
from torch.utils._python_dispatch import TorchDispatchMode

import netsci
from attention_capture import record
from attention_capture.recording import keeping
from attngraph_store.support.errors import UsageError

pytestmark = pytest.mark.filterwarnings("ignore:nodes are named by token id")

LONG, HEADS, WIDTH = 270, 4, 8
SHARING = {
    "hidden_size": HEADS * WIDTH,
    "intermediate_size": 8,
    "num_hidden_layers": 2,
    "num_attention_heads": HEADS,
    "num_key_value_heads": 2,
    "head_dim": WIDTH,
}
CONFIGS = {
    "llama": SHARING,
    "mistral": SHARING | {"sliding_window": 100},
    "gemma2": SHARING | {"sliding_window": 100, "attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 4},
    "bloom": {"hidden_size": 6 * WIDTH, "n_head": 6, "n_layer": 2},
    "mpt": {"d_model": HEADS * WIDTH, "n_heads": HEADS, "n_layers": 2, "expansion_ratio": 1},
    "t5": {"d_model": 16, "d_kv": WIDTH, "d_ff": 8, "num_layers": 1, "num_heads": HEADS},
    "whisper": {
        **dict.fromkeys(("encoder_layers", "decoder_layers"), 1),
        **dict.fromkeys(("encoder_attention_heads", "decoder_attention_heads"), HEADS),
        **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), 1),
        **dict.fromkeys(("encoder_ffn_dim", "decoder_ffn_dim", "num_mel_bins"), 8),
        "d_model": HEADS * WIDTH,
        "max_source_positions": LONG,
    },
}


def tiny(family, kernel="eager", dtype=torch.float32, kind=transformers.AutoModel):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, vocab_size=50, **CONFIGS[family])
    model = kind.from_config(config, attn_implementation=kernel)
    for parameter in model.parameters():  # so that attention is far from even
        if parameter.ndim > 1:
            torch.nn.init.normal_(parameter, std=0.2)
    return model.to(dtype).eval()


def tokens(*shape):
    return torch.randint(3, 50, shape, generator=torch.Generator().manual_seed(1))


def saved(path, model, *positional, save=None, **inputs):
    with torch.no_grad(), record(model) as recording:
        model(*positional, **inputs)
    return recording.save(path, **save or {})


def own_output(model, **inputs):
    model.set_attn_implementation("eager")
    with torch.no_grad():
        return model(**inputs, output_attentions=True)


def layers_in(path):
    """Each layer's entry in the manifest, with the type of each of its datasets."""
    with h5py.File(path) as file:
        entries = json.loads(file["manifest"][...].tobytes())["layers"]
        groups = [file[f"layers/{number}"] for number in range(len(entries))]
        types = [{name: each.dtype for name, each in group.items() if name != "prior"} for group in groups]
    return [entry | {"types": own} for entry, own in zip(entries, types, strict=True)]


def by_the_format(path, layer, prior=False):
    """(heads, n, n) for each sample, read with bare h5py."""
    entry = layers_in(path)[layer]
    with h5py.File(path) as file:
        return list(read_group(file, f"layers/{layer}{'/prior' * prior}", entry["prior"] if prior else entry))


def assert_weights(path, layer, sample, expected, atol=2e-5):
    samples = by_the_format(path, layer)
    np.testing.assert_allclose(samples[sample], expected.float(), atol=atol)
    last = netsci.load(path).stored_layers[layer].heads[-1]
    bounds = np.cumsum([0, *(each.shape[1] for each in samples)])
    nodes = slice(*bounds[sample : sample + 2])
    np.testing.assert_allclose(last.rows(nodes)[:, nodes], expected[-1].float(), atol=atol)


@pytest.mark.parametrize(
    ("family", "kernel", "side", "rule"),
    [
        ("llama", "sdpa", "left", {"scale"}),
        ("llama", "eager", "right", {"scale"}),
        ("mistral", "sdpa", "right", {"scale", "window"}),
        ("gemma2", "eager", "left", {"scale", "window", "cap"}),
        ("bloom", "eager", "left", {"scale", "slopes"}),
        ("mpt", "eager", "right", {"scale", "slopes"}),
    ],
)
def test_a_padded_batch_is_factored_by_the_rule_of_its_model(tmp_path, family, kernel, rule, side):
    model, lengths = tiny(family, kernel), [LONG + 10, LONG, 20]
    real = torch.arange(LONG + 10) < torch.tensor(lengths)[:, None]
    inputs = {"input_ids": tokens(3, LONG + 10), "attention_mask": real if side == "right" else real.flip(1)}
    path = saved(tmp_path / "run.h5", model, **inputs)
    first = layers_in(path)[0]
    assert set(first["rules"][0]) == rule
    assert first.get("key_heads") == ([0, 0, 1, 1] if "num_key_value_heads" in CONFIGS[family] else None)
    vectors = (
        2 * sum(lengths[:2]) * (first["heads"] + len(set(first.get("key_heads", range(first["heads"])))))
    )
    assert path.stat().st_size < 4 * WIDTH * vectors + 100_000  # two heads of weights would be 600 kB

    attentions = own_output(model, **inputs).attentions
    for parameter in model.parameters():
        parameter.data.zero_()
    priors, run = own_output(model, **inputs).attentions, netsci.load(path)
    for sample, kept in enumerate(inputs["attention_mask"]):
        for layer in range(2):
            assert_weights(path, layer, sample, attentions[layer][sample][:, kept][:, :, kept])
            prior = run.graph(layer=layer, head=1, sample=sample).prior.to_numpy()
            np.testing.assert_allclose(prior, priors[layer][sample, 1][kept][:, kept], atol=2e-5)
        if first["prior"]["kind"] == "stored":
            expected = priors[0][sample, 0][kept][:, kept]
            np.testing.assert_allclose(by_the_format(path, 0, prior=True)[sample][0], expected, atol=2e-5)
    run.save(tmp_path / "again.h5")
    assert (tmp_path / "again.h5").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("kernel", ["sdpa", "eager"])
@pytest.mark.parametrize(
    ("dtype", "stored", "atol"), [(torch.bfloat16, "u2", 0.03), (torch.float16, "f2", 4e-3)]
)
def test_half_precision_stays_half(tmp_path, kernel, dtype, stored, atol):
    model, ids = tiny("llama", kernel, dtype), tokens(1, LONG)
    path = saved(tmp_path / "run.h5", model, input_ids=ids)
    assert layers_in(path)[0]["types"] == {"queries": stored, "keys": stored}
    assert_weights(path, 0, 0, own_output(model, input_ids=ids).attentions[0][0], atol)
    netsci.load(path).save(tmp_path / "again.h5")
    assert (tmp_path / "again.h5").read_bytes() == path.read_bytes()


@pytest.mark.parametrize(("family", "shape"), [("llama", (3, 20)), ("bloom", (1, LONG))])
def test_weights_in_half_precision_that_are_not_factored_are_saved_bit_for_bit(tmp_path, family, shape):
    """BLOOM rounds its bias so coarsely that it is no longer a slope."""
    model, ids = tiny(family, dtype=torch.bfloat16), tokens(*shape)
    path = saved(tmp_path / "run.h5", model, input_ids=ids)
    assert layers_in(path)[1]["types"] == {"weights": "u2"}
    expected = own_output(model, input_ids=ids).attentions[1]
    assert_weights(path, 1, shape[0] - 1, expected[-1], atol=0)
    shares = expected.float() / expected.float().sum(-1, keepdim=True)
    table = netsci.metrics(path, by="layer", only="self_loops")
    assert table.self_loop_mass[1] == pytest.approx(shares.diagonal(0, 2, 3).mean().item(), abs=1e-3)


@pytest.mark.parametrize(
    ("family", "kernel", "options", "encoding"),
    [
        ("llama", "sdpa", {"num_beams": 2}, "factored_causal"),
        ("llama", "sdpa", {"cache_implementation": "static"}, "factored_causal"),
        ("bloom", "eager", {}, "factored_causal"),
        ("gemma2", "eager", {"window": LONG + 2}, "factored_causal"),  # it bites only after the prompt
        ("mistral", "sdpa", {"window": LONG - 10}, "factored_causal"),
        ("mistral", "sdpa", {}, "sparse"),  # the steps see so few keys that they keep no factors
    ],
)
def test_steps_are_factored_with_their_long_prompt(tmp_path, monkeypatch, family, kernel, options, encoding):
    options = dict(options)
    if "window" in options:
        monkeypatch.setitem(CONFIGS, family, CONFIGS[family] | {"sliding_window": options.pop("window")})
    model = tiny(family, kernel, kind=transformers.AutoModelForCausalLM)
    real = torch.arange(LONG) >= torch.tensor([[0], [4]])
    with record(model) as recording:
        texts = model.generate(
            tokens(2, LONG),
            attention_mask=real.long(),
            max_new_tokens=6,
            eos_token_id=None,
            pad_token_id=0,
            **options,
        )
    path = recording.save(tmp_path / "run.h5")
    assert [layer["encoding"] for layer in layers_in(path)] == [encoding] * 2
    ids = texts[1:, 4 : 4 + netsci.load(path).graph(sample=1, layer=0).size]
    assert ids.shape[1] >= LONG + 1
    assert_weights(path, 0, 1, own_output(model, input_ids=ids).attentions[0][0])
    for parameter in model.parameters():
        parameter.data.zero_()
    prior = own_output(model, input_ids=ids).attentions[0][0, 0]
    np.testing.assert_allclose(by_the_format(path, 0, prior=True)[1][0], prior, atol=2e-5)


def test_steps_that_read_changed_keys_keep_their_weights(tmp_path):
    model, ids = tiny("llama"), tokens(1, LONG + 1)
    with torch.no_grad(), record(model) as recording:
        cache = model(ids[:, :-1]).past_key_values
        cache.layers[0].keys.mul_(2)
        step = model(ids[:, -1:], past_key_values=cache, output_attentions=True)
    path = recording.save(tmp_path / "run.h5")
    assert [layer["encoding"] for layer in layers_in(path)] == ["sparse", "factored_causal"]
    for layer in range(2):
        np.testing.assert_allclose(
            by_the_format(path, layer)[0][:, -1:], step.attentions[layer][0], atol=2e-5
        )


def test_the_weights_of_an_eager_layer_are_freed_as_without_recording():
    model, weights, alive = tiny("llama"), [], []
    model.layers[0].self_attn.register_forward_hook(lambda *call: weights.append(weakref.ref(call[2][1])))
    model.layers[1].register_forward_pre_hook(lambda *_: alive.append(weights[0]() is not None))
    with torch.no_grad(), record(model):
        model(tokens(1, LONG))
    assert alive == [False]


def two_sequences(family, count):
    if family == "t5":
        real = torch.arange(LONG + 5) < torch.tensor([LONG, LONG + 5])[:count, None]
        return {
            "input_ids": tokens(count, LONG + 5),
            "attention_mask": real,
            "decoder_input_ids": tokens(count, 30),
        }
    sound = torch.randn(count, 8, 2 * LONG, generator=torch.Generator().manual_seed(0))
    return {"input_features": sound, "decoder_input_ids": tokens(count, 30)}


@pytest.mark.parametrize(
    ("family", "kernel", "count", "encodings"),
    [
        ("whisper", "sdpa", 1, ["factored", "sparse", "factored"]),
        ("whisper", "eager", 2, ["factored", "sparse", "factored"]),
        ("t5", "eager", 2, ["sparse", "sparse", "factored"]),  # its bias is learned, and no rule
    ],
)
def test_an_encoder_and_cross_attention(tmp_path, monkeypatch, family, kernel, count, encodings):
    model, inputs = tiny(family, kernel), two_sequences(family, count)
    path = saved(tmp_path / "run.h5", model, **inputs)
    assert [layer["encoding"] for layer in layers_in(path)] == encodings
    monkeypatch.setattr(keeping, "SHORTEST_FACTORED", 10**6)
    as_weights = saved(tmp_path / "weights.h5", model, **inputs)
    output, encoder, decoder = own_output(model, **inputs), slice(LONG), slice(LONG, None)
    expected = torch.zeros(2, HEADS, LONG + 30, LONG + 30)
    expected[0, :, encoder, encoder] = output.encoder_attentions[0][0, :, encoder, encoder]
    expected[1, :, decoder, encoder] = output.cross_attentions[0][0, :, :, encoder]
    np.testing.assert_allclose([by_the_format(path, layer)[0] for layer in (0, 2)], expected, atol=2e-5)
    only = "centrality,self_loops,patterns"
    tables = [
        netsci.metrics(each, by="layer", only=only).select_dtypes("number") for each in (path, as_weights)
    ]
    pd.testing.assert_frame_equal(*tables, atol=1e-4, rtol=1e-3)


class Written(torch.nn.Module):
    """One layer in which `steps` makes the weights from the products."""

    def __init__(self, steps):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.steps = torch.nn.Embedding(50, 2 * HEADS * WIDTH), steps

    def forward(self, input_ids):
        queries, keys = self.embed(input_ids).unflatten(2, (2, HEADS, WIDTH)).permute(2, 0, 3, 1, 4)
        weights = self.steps(torch.einsum("bhqd,bhkd->bhqk", queries, keys))
        self.weights = weights.clone()
        return weights @ keys


DISTANCE = torch.arange(LONG)[:, None] - torch.arange(LONG)


def one_pair_overwritten(products):
    products[..., 101, 7].fill_(30)
    return products.softmax(-1)


def one_entry_off(bias):
    bias = bias.clone()
    bias[101, 7] += 0.01
    return bias


STEPS = {
    "both ways": (lambda x: torch.where(DISTANCE.abs() <= 40, x / 3, -1e4).softmax(-1), "factored"),
    "in place": (lambda x: x.mul_(0.3).masked_fill_(DISTANCE < 0, -torch.inf).softmax(3), "factored_causal"),
    "scaled last": (lambda x: (x.add(-0.2 * DISTANCE.abs()) / 2).softmax(-1), "factored"),
    "bent slope": (lambda x: (x + one_entry_off(-0.1 * DISTANCE.abs())).softmax(-1), "dense"),
    "lopsided": (lambda x: x.masked_fill((DISTANCE > 9) | (DISTANCE < -3), -1e9).softmax(-1), "dense"),
    "a hole": (lambda x: x.masked_fill((DISTANCE < 0) | (DISTANCE == 200), -1e9).softmax(-1), "dense"),
    "capped late": (lambda x: (x + 0.1 * DISTANCE).tanh().softmax(-1), "dense"),
    "pruned": (lambda x: x.softmax(-1) * (DISTANCE != 77), "dense"),
    "over queries": (lambda x: x.softmax(-2), "dense"),
    "written through a view": (one_pair_overwritten, "dense"),
}


@pytest.mark.parametrize("name", STEPS)
def test_only_what_gives_the_weights_is_factored(tmp_path, name):
    steps, encoding = STEPS[name]
    model = Written(steps).eval()
    path = saved(tmp_path / "run.h5", model, tokens(1, LONG))
    assert layers_in(path)[0]["encoding"] == encoding
    assert_weights(path, 0, 0, model.weights[0])


def test_padding_that_is_called_a_node_is_refused_as_its_rows_were_not_kept(tmp_path):
    real = (torch.arange(LONG) > 4)[None]
    inputs = {"input_ids": tokens(1, LONG), "attention_mask": real}
    as_one_text = {"attention_mask": torch.ones_like(real), "batch": torch.zeros(LONG, dtype=int)}
    with pytest.raises(UsageError, match="may see no key"):
        saved(tmp_path / "run.h5", tiny("llama"), save=as_one_text, **inputs)


class Largest(TorchDispatchMode):
    """Notes the most entries that any new tensor had."""

    entries = 0

    def __torch_dispatch__(self, function, _, arguments=(), keywords=None):
        result = function(*arguments, **keywords or {})
        if isinstance(result, torch.Tensor) and not function.is_view:
            self.entries = max(self.entries, result.numel())
        return result


class Fused(torch.nn.Module):
    def __init__(self, mask):
        super().__init__()
        self.embed, self.mask = torch.nn.Embedding(50, WIDTH), mask

    def forward(self, input_ids):
        x = self.embed(input_ids)[:, None]
        return F.scaled_dot_product_attention(x, x, x, self.mask, is_causal=self.mask is None)


@pytest.mark.parametrize("kind", ["causal", "window", "dilated", "bias"])
def test_no_whole_matrix_is_made_in_recording_or_saving(tmp_path, monkeypatch, kind):
    size = 1200
    monkeypatch.setattr("attention_capture.finding.logits._ENTRIES_ON_CPU", 2**15)
    monkeypatch.setattr("attention_capture.spool._MOST_IN_MEMORY", 2**16)
    for module in ("sight", "blocks"):
        monkeypatch.setattr(f"attention_capture.recording.saving.{module}.BLOCK_ENTRIES", 2**14)
    monkeypatch.setattr("attngraph_store.matrices.matrix.Matrix.blocks.__defaults__", (2**15,))
    distance = torch.arange(size)[:, None] - torch.arange(size)
    allowed = (distance >= 0) & {"window": distance < 500, "dilated": distance % 3 != 2}.get(kind, True)
    bias = torch.where(allowed, distance.sin() if kind == "bias" else 0.0, -torch.inf)
    model, ids = Fused(None if kind == "causal" else bias).eval(), tokens(1, size)
    saved(tmp_path / "imports.h5", Fused(None).eval(), ids[:, :LONG])
    tracemalloc.start()
    with Largest() as largest:
        path = saved(tmp_path / "run.h5", model, ids)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert largest.entries < size**2 / 10
    assert peak < 4 * size**2 / 2
    x = model.embed(ids)[0].detach()
    assert_weights(path, 0, 0, (x @ x.T / WIDTH**0.5 + bias).softmax(-1)[None])
