"""However a model is run: in train mode, from other threads, with checkpointing or in inference mode."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Thread

import pytest
import torch
import torch.nn.functional as F
import transformers
from own.layers import EDGES, Calls, Written, close, heads_of
from torch import nn
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.utils.checkpoint import CheckpointFunction, checkpoint
from torch_geometric import nn as gnn
from torch_geometric.utils import dropout_edge

import netsci
from attention_capture import AttngraphError, Config, capture, intervene, planted_graph, rebuild, record

pytestmark = pytest.mark.filterwarnings("ignore:nodes are named by token id")
IDS = torch.tensor([[5, 6, 7, 8]])


def tiny(kind, **more):
    sizes = {"vocab_size": 30, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    return transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(kind, **sizes, **more)
    )


def llama():
    return tiny("llama", intermediate_size=16, initializer_range=0.3).eval()


def before_attention(step, **modules):
    return Calls(lambda self, x: self.layer(step(self, x)), layer=Written(), **modules)


def on_dropped_edges(self, x):
    return self.conv(x[0], dropout_edge(EDGES, 0.5, training=self.training)[0])


RANDOM = {
    "on weights": lambda: Written(nn.Dropout(0.5)),
    "on states": lambda: nn.Sequential(nn.Dropout(0.1), Written()),
    "fused": lambda: Calls(lambda self, x: self.layer(x, x, x), layer=nn.MultiheadAttention(8, 2, 0.1)),
    "sdpa": lambda: Calls(lambda self, x: F.scaled_dot_product_attention(x, x, x, None, 0.1 * self.training)),
    "on edges": lambda: Calls(lambda self, x: self.conv(x[0], EDGES), conv=gnn.GATConv(8, 8, dropout=0.6)),
    "of edges": lambda: Calls(on_dropped_edges, conv=gnn.GATConv(8, 8)),
    "of paths": lambda: before_attention(
        lambda self, x: x * (torch.rand(2, 1, 1) < 0.9) if self.training else x
    ),
    "of layers": lambda: before_attention(
        lambda self, x: x if self.training and torch.rand([]) < 0.1 else -x
    ),
    "recurrent": lambda: before_attention(lambda self, x: self.rnn(x)[0], rnn=nn.GRU(8, 8, 2, dropout=0.1)),
}


@pytest.mark.parametrize("kind", RANDOM)
def test_active_dropout_is_refused_and_its_remedy_works(tmp_path, kind):
    model, x = RANDOM[kind](), torch.randn(2, 5, 8)
    with pytest.raises(AttngraphError, match=r"train mode.*model\.eval\(\)"), record(model) as recording:
        model(x)
    with pytest.raises(AttngraphError, match=r"model\.eval\(\)"):
        recording.save(tmp_path / "run.h5")
    with record(model.eval()) as recording:
        model(x)
    assert len(recording.layers) == 1


def test_dropout_that_ignores_eval_gets_another_remedy():
    model = Written(lambda weights: F.dropout(weights, 0.5)).eval()
    with pytest.raises(AttngraphError, match=r"even after model\.eval"), record(model):
        model(torch.randn(2, 5, 8))


@pytest.mark.parametrize(
    ("make", "given"),
    [
        (lambda: nn.Sequential(nn.Dropout(0.0), Written(), nn.Dropout(0.5)), torch.eye(8)[None]),
        (
            lambda: tiny("opt", ffn_dim=16, word_embed_proj_dim=16, dropout=0.0),
            IDS,
        ),  # it draws for layer drop
    ],
)
def test_train_mode_that_cannot_reach_attention_gives_what_eval_gives(recorded, tmp_path, make, given):
    model = make()
    with record(model.train()) as recording:
        model(given)
    run = netsci.load(recording.save(tmp_path / "train.h5"))
    assert not run.warnings
    close(heads_of(run), heads_of(recorded(model, lambda: model(given))))


def test_batch_statistics_are_named():
    model = nn.Sequential(nn.BatchNorm1d(5), Written())
    with pytest.warns(UserWarning, match="batch norm ran in train mode"), record(model):
        model(torch.randn(2, 5, 8))


class Digits:
    def decode(self, ids, **_):
        return "".join(f"{each} " for each in ids)


def streamed(model, start=lambda work: Thread(target=work).start(), **options):
    """As the documentation of transformers streams: the thread is never joined."""
    streamer = transformers.TextIteratorStreamer(Digits(), timeout=60)
    options |= {"input_ids": IDS, "streamer": streamer, "max_new_tokens": 3, "min_new_tokens": 3}
    start(partial(model.generate, **options))
    return torch.tensor([[int(word) for word in "".join(streamer).split()]])


def test_generation_in_a_thread_is_recorded(recorded):
    model, texts = llama(), []
    run = recorded(model, lambda: texts.append(streamed(model)))
    model.set_attn_implementation("eager")
    close(heads_of(run, 1), model(texts[0][:, :-1], output_attentions=True).attentions[1][0])
    assert "generate" not in vars(model)


def test_generation_in_a_thread_is_intervened_on():
    model = llama()
    with intervene(model, rewrite=lambda _, weights: weights * 0):
        changed = streamed(model)
    assert not changed.equal(streamed(model))
    for layer in model.model.layers:
        nn.init.zeros_(layer.self_attn.o_proj.weight)
    assert changed.equal(streamed(model))


def test_a_refusal_in_a_thread_ends_its_stream_and_reaches_the_block():
    model, pool = llama(), ThreadPoolExecutor(1)  # which keeps its errors to itself
    with (
        pytest.raises(AttngraphError, match="rewrite must return"),
        intervene(model, rewrite=lambda *_: None),
    ):
        streamed(model, pool.submit, use_cache=False)


def test_calls_from_a_pool_take_turns(recorded):
    model, inputs = nn.Sequential(Written(), Written()), [torch.randn(1, size, 8) for size in range(3, 9)]
    with ThreadPoolExecutor(3) as pool:
        run = recorded(model, lambda: list(pool.map(model, inputs)))
        with intervene(model, silenced=[(1, 0), (1, 1)]):
            assert not any(output.any() for output in pool.map(model, inputs))
        assert not any(pool.map(lambda _: torch.overrides._get_current_function_mode_stack(), range(9)))
    saved = [heads_of(run, 1, sample=sample) for sample in range(run.samples)]
    for x, heads in zip(inputs, sorted(saved, key=lambda heads: heads.size), strict=True):
        model(x)
        close(heads, model[1].own[0])


@pytest.mark.parametrize("block", [record, intervene])
def test_a_part_that_runs_in_a_thread_of_its_own_is_refused(block):
    with ThreadPoolExecutor(1) as pool:
        model = Calls(lambda self, x: pool.submit(self.layer, x).result(), layer=Written())
        with pytest.raises(AttngraphError, match="layer was called in another thread"), block(model):
            model(torch.randn(2, 5, 8))


def test_a_cache_that_waits_for_a_thread_of_its_own_is_refused():
    model = llama()
    with pytest.raises(AttngraphError, match="paged cache"), record(model):
        model.generate(IDS, max_new_tokens=1, cache_implementation="paged")


@pytest.mark.parametrize("order", ["record intervene", "intervene record", "record record"])
def test_a_recording_within_another_block_is_refused(order):
    model = llama()
    blocks = {"record": record, "intervene": partial(intervene, prior=True)}
    outer, inner = (blocks[name](model) for name in order.split())
    with pytest.raises(AttngraphError, match="an intervene block"), outer, inner:
        model(IDS)


@pytest.mark.parametrize("step", [1, -1])
def test_a_built_in_model_is_recorded_with_its_changed_weights(tmp_path, step):
    config = Config(variant="dl", layers=1, heads=1, epochs=1)
    model = rebuild(capture(planted_graph(), config, tmp_path / "trained.h5"))
    outer, inner = [record(model), intervene(model, prior=True)][::step]
    with outer as one, inner as other:
        model.predict()
    saved = heads_of(netsci.load((one or other).save(tmp_path / "run.h5")))
    close(saved, torch.full(saved.shape, 1 / saved.shape[1]))


def test_a_replay_may_follow_the_save_within_the_block(tmp_path):
    model = nn.Sequential(Written()).eval()
    with record(model) as recording:
        model(torch.randn(2, 5, 8))
        recording.save(tmp_path / "run.h5")
        recording.replay()
    assert netsci.load(tmp_path / "run.h5").layers == 1


def test_a_layer_returns_the_weights_from_before_the_change():
    layer, x = gnn.GATConv(8, 8, bias=False), torch.randn(5, 8)
    with intervene(layer, silenced=[(0, 0)]):
        output, (_, weights) = layer(x, EDGES, return_attention_weights=True)
    assert not output.any()
    assert weights.equal(layer(x, EDGES, return_attention_weights=True)[1][1])


def stacked(call):
    return Calls(lambda self, x: call(self.second, call(self.first, x)), first=Written(), second=Written())


@pytest.mark.parametrize("is_inside", [True, False])
@pytest.mark.parametrize("is_reentrant", [True, False])
def test_gradients_under_checkpointing_are_those_of_the_changed_model(is_reentrant, is_inside):
    model = stacked(lambda layer, x: checkpoint(layer, x, use_reentrant=is_reentrant))
    x = torch.randn(2, 5, 8, requires_grad=True)
    with intervene(model, rewrite=lambda _, weights: weights + weights.square()):
        loss = model(x).square().sum()
        if is_inside:
            loss.backward()
    if not is_inside:
        loss.backward()
    model.first.change = model.second.change = lambda weights: weights + weights.square()
    close(x.grad, torch.autograd.grad(model.second(model.first(x)).square().sum(), x)[0])
    assert "Checkpoint" in type(checkpoint(torch.sin, x, use_reentrant=True).grad_fn).__name__


@pytest.mark.parametrize("is_reentrant", [True, False])
def test_a_checkpointed_step_is_recorded_once(recorded, is_reentrant):
    layer, x = nn.TransformerEncoderLayer(8, 2, 16), torch.randn(5, 8, requires_grad=True)
    model = Calls(lambda self, x: checkpoint(self.layer, x, use_reentrant=is_reentrant), layer=layer)
    run = recorded(model, lambda: model(x)[0, 0].backward())
    assert (run.samples, run.layers) == (1, 1)
    close(x.grad, torch.autograd.grad(layer(x)[0, 0], x)[0])


@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_checkpointing_that_cannot_be_turned_off_refuses_the_gradient():
    model = stacked(lambda layer, x: CheckpointFunction.apply(layer, True, x))
    with intervene(model, silenced=[(1, 0), (1, 1)]):
        output = model(torch.randn(2, 5, 8, requires_grad=True))
    assert not output.any()
    with pytest.raises(AttngraphError, match="gradient would be that of the unchanged attention"):
        output.sum().backward()


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention_with_a_mask_made_in_inference_mode(recorded):
    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        seen = torch.tensor([0, 2, 2, 4, 4])
        mask = create_block_mask(lambda b, h, query, key: key <= seen[query], None, None, 5, 5, "cpu")
        self.own = (q @ k.mT / 2).masked_fill(torch.arange(5) > seen[:, None], -torch.inf)
        return flex_attention(q, k, v, block_mask=mask)

    model = Calls(forward, qkv=nn.Linear(8, 24))
    with torch.inference_mode():
        run = recorded(model, lambda: model(torch.randn(1, 5, 8)))
    close(heads_of(run), model.own[0].softmax(-1))
