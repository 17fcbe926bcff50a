"""Random attention layers, with axes of equal sizes folded in random orders. None may be misread."""

import itertools
import random

import pytest
import torch
import torch.nn.functional as F
from own.layers import close, heads_of
from torch import nn

SIZE = 3  # of every axis: samples, windows, heads, nodes in a window and features


class RandomLayer(nn.Module):
    """`own` is (samples, heads, nodes, nodes) in the order of its input, computed apart from its foldings."""

    def __init__(self, chance):
        super().__init__()
        self.qkv = nn.Linear(SIZE**2, 3 * SIZE**2)
        self.order = torch.tensor(chance.sample(range(SIZE**2), SIZE**2))
        self.has_windows = chance.random() < 0.5
        self.axes = chance.sample(range(3), 3)  # of samples, windows and heads
        self.folds = chance.choice([(3,), (1, 2), (2, 1), (1, 1, 1)])
        self.kind = chance.choice(["fused", "matmul", "transposed", "einsum", "broadcast"])
        self.is_causal, self.is_shuffled_back = chance.random() < 0.5, chance.random() < 0.5

    def forward(self, x):
        window = SIZE if self.has_windows else SIZE**2
        states = self.qkv(x)[:, self.order].view(SIZE, -1, window, 3, SIZE, SIZE)
        parts = states.permute(3, 0, 1, 4, 2, 5).permute(0, *(axis + 1 for axis in self.axes), 4, 5)
        leading, ends = parts.shape[1:4], list(itertools.accumulate(self.folds, initial=0))
        q, k, v = parts.reshape(3, *(leading[a:b].numel() for a, b in itertools.pairwise(ends)), window, SIZE)
        bias = torch.full((window, window), -torch.inf if self.is_causal else 0.0).triu(1)
        mixed = self.attend(q, k, v, bias).reshape(*leading, window, SIZE)
        mixed = mixed.permute(*map(self.axes.index, range(3)), 3, 4).transpose(2, 3).reshape(x.shape)
        with torch.no_grad():
            self.own = self.expected(x, window)
        return (x + mixed[:, self.order.argsort()]) if self.is_shuffled_back else mixed

    def attend(self, q, k, v, bias):
        if self.kind == "fused":
            return F.scaled_dot_product_attention(q, k, v, bias, scale=1.0)
        if self.kind == "transposed":
            return (v.mT @ (k @ q.mT + bias.T).softmax(-2)).mT
        if self.kind == "einsum":
            weights = (torch.einsum("...id,...jd->...ji", q, k) + bias.T).softmax(-2)
            return torch.einsum("...ji,...jd->...id", weights, v)
        weights = (q @ k.mT + bias).softmax(-1)
        return weights @ v if self.kind == "matmul" else (weights[..., None] * v.unsqueeze(-3)).sum(-2)

    def expected(self, x, window):
        q, k, _ = self.qkv(x).view(SIZE, SIZE**2, 3, SIZE, SIZE).permute(2, 0, 3, 1, 4).numpy()
        place = self.order.argsort()
        allowed = place[:, None] // window == place // window
        if self.is_causal:
            allowed &= place[:, None] >= place
        return torch.tensor(q @ k.swapaxes(2, 3)).masked_fill(~allowed, -torch.inf).softmax(-1)


class RandomModel(nn.Module):
    def __init__(self, chance):
        super().__init__()
        self.layers = nn.ModuleList(RandomLayer(chance) for _ in range(3))
        self.is_batch_first = chance.random() < 0.5
        self.embed = chance.choice([nn.Embedding(20, SIZE**2), nn.Linear(SIZE**2, SIZE**2), nn.Identity()])

    def example(self):
        shape = (SIZE, SIZE**2) if self.is_batch_first else (SIZE**2, SIZE)
        return (
            torch.randint(20, shape) if isinstance(self.embed, nn.Embedding) else torch.randn(*shape, SIZE**2)
        )

    def forward(self, x):
        x = self.embed(x if self.is_batch_first else x.transpose(0, 1))
        for layer in self.layers:
            x = layer(x)
        return x


@pytest.mark.parametrize("seed", range(60))
def test_no_folding_or_order_is_misread(recorded, seed):
    model = RandomModel(random.Random(seed))
    run = recorded(model, lambda: model(model.example()))
    assert (run.samples, run.heads, run.stacks) == (SIZE, (SIZE,) * 3, {"main": [0, 1, 2]})
    nodes = torch.arange(SIZE**2)  # which input node each position holds
    for number, layer in enumerate(model.layers):
        for sample in range(SIZE):
            close(heads_of(run, number, sample=sample)[:, nodes][:, :, nodes], layer.own[sample])
        if not layer.is_shuffled_back:
            nodes = nodes[layer.order]
