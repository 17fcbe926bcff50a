"""Attention along several axes of one input: time and series, time and space, rows and columns."""

import pytest
import torch
import transformers
from own.layers import Calls, Written, close, heads_of
from torch import nn

from attention_capture import AttngraphError, intervene, record

SIZES = {"num_attention_heads": 2, "num_hidden_layers": 2}


def softmaxes_of(monkeypatch, call):
    found, softmax = [], torch.Tensor.softmax
    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "softmax", lambda *a, **k: found.append(softmax(*a, **k)) or found[-1])
        call()
    return found


def along(weights, is_inner):
    """From (lines, heads, n, n) along one axis of a grid, to (heads, nodes, nodes) over all of it."""
    spread = "ahij,ab->haibj" if is_inner else "ahij,ab->hiajb"
    return torch.einsum(spread, weights, torch.eye(len(weights))).flatten(3).flatten(1, 2)


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("scaling", ["std", "mean", None])
def test_patchtst_over_time_and_over_series(recorded, scaling, batch):
    config = transformers.PatchTSTConfig(
        num_input_channels=3, context_length=16, patch_length=4, patch_stride=4, d_model=8, ffn_dim=8, **SIZES
    )
    config.update({"channel_attention": True, "scaling": scaling, "init_std": 0.5})
    model, series = transformers.PatchTSTModel(config), torch.randn(batch, 16, 3)
    run = recorded(model, lambda: model(series))
    assert (run.samples, run.stacks) == (batch, {"main": [0, 1, 2, 3]})
    model.set_attn_implementation("eager")
    own = model(series, output_attentions=True).attentions  # it returns only those over time
    close(heads_of(run, 2, sample=batch - 1), along(own[1][-3:], False))  # the input has time first
    model.encoder.layers[1].self_attn.register_forward_hook(lambda _, __, output: seen.append(output[1]))
    seen = []
    model(series, output_attentions=True)
    close(heads_of(run, 3, sample=batch - 1), along(seen[1][-4:], True))


def timesformer():
    config = transformers.TimesformerConfig(
        image_size=8,
        patch_size=4,
        num_frames=3,
        hidden_size=8,
        intermediate_size=8,
        initializer_range=0.5,
        **SIZES,
    )
    return transformers.TimesformerModel(config).eval(), torch.randn(2, 3, 3, 8, 8)


def test_timesformer_has_one_cls_with_the_mean_of_its_frames(recorded, monkeypatch):
    model, video = timesformer()
    run = recorded(model, lambda: model(video))
    assert (run.samples, run.size, run.stacks) == (2, 26, {"main": [0, 1, 2, 3]})
    *_, in_time, in_space = softmaxes_of(monkeypatch, lambda: model(video))
    close(heads_of(run, 2, sample=1)[:, 1:, 1:], along(in_time[4:], False))
    frames, saved = in_space[3:], heads_of(run, 3, sample=1)
    close(saved[:, 1:, 1:], along(frames[:, :, 1:, 1:], True))
    close(saved[:, 1:, 0], frames[:, :, 1:, 0].transpose(0, 1).flatten(1))
    close(saved[:, 0, 1:], frames[:, :, 0, 1:].transpose(0, 1).flatten(1) / 3)
    close(saved[:, 0, 0], frames[:, :, 0, 0].mean(0))
    close(run.graph(layer=3, head=0, sample=1).prior.to_numpy()[0], [1 / 5] + [1 / 15] * 12)


def test_timesformer_is_replayed_and_intervened_on(tmp_path):
    model, video = timesformer()
    with record(model) as recording:
        model(video)
    recording.save(tmp_path / "run.h5")
    recording.replay()  # it refuses unless it gives the saved attention again
    with intervene(model, silenced=[(3, 0), (3, 1)]):
        silenced = model(video).last_hidden_state
    nn.init.zeros_(model.encoder.layer[1].attention.output.dense.weight)
    close(silenced.detach(), model(video).last_hidden_state)


def windows_with_one_token(join):
    def forward(self, x):
        x = torch.cat([self.token.expand(2, 1, 8), self.embed(x)], 1)
        windows = torch.cat([x[:, :1].repeat_interleave(2, 0), x[:, 1:].reshape(4, 3, 8)], 1)
        return join(self.layer(windows)[:, 0].view(2, 2, 8))

    return Calls(forward, token=nn.Parameter(torch.randn(8)), embed=nn.Linear(8, 8), layer=Written())


def test_a_token_in_several_windows_needs_its_mean_to_be_taken(recorded):
    model = windows_with_one_token(lambda copies: copies.mean(1))
    run = recorded(model, lambda: model(torch.randn(2, 6, 8)))
    assert (run.samples, run.size) == (2, 14)
    close(heads_of(run, sample=1)[:, 0, 4:], model.layer.own[3, :, 0, 1:] / 2)
    model = windows_with_one_token(lambda copies: copies.amax(1))
    with pytest.raises(AttngraphError, match="not seen to average"), record(model):
        model(torch.randn(2, 6, 8))


def axial(logits, mix, weigh=lambda logits: logits.softmax(-1)):
    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, 4)).unbind(-3)
        self.own = weigh(torch.einsum(logits, q, k))
        return x + torch.einsum(mix, self.own, v).flatten(-2)

    return Calls(forward, qkv=nn.Linear(8, 24))


TIED, DOWN = ("brihd,brjhd->bhij", "bhij,brjhd->brihd"), ("bichd,bjchd->bchij", "bchij,bjchd->bichd")


def test_rows_of_an_alignment_that_share_one_map(recorded):
    model = nn.Sequential(nn.Embedding(20, 8), axial(*TIED), axial(*DOWN), axial(*TIED))
    run = recorded(model, lambda: model(torch.randint(20, (2, 3, 4))))
    assert (run.samples, run.layers, run.warnings) == (2, 3, [])
    close(heads_of(run, 1, sample=1), along(model[2].own[1], False))
    close(heads_of(run, 2, sample=1), model[3].own[1])


def test_tied_rows_without_a_softmax_are_still_named(recorded):
    model = nn.Sequential(nn.Embedding(20, 8), axial(*DOWN), axial(*TIED, torch.sigmoid))
    with pytest.warns(UserWarning, match=r"2 \(.*no softmax"):
        assert recorded(model, lambda: model(torch.randint(20, (2, 3, 4)))).layers == 1
