"""Models for the tests of effects: one with gates written in by hand, and one with a planted circuit."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.utils import softmax

LAYERS, HEADS, WIDTH = 2, 2, 4
ONE, FIRST, SOURCE, RELAY, END, VALUE, CARRIED, ANSWER, NOISE = range(CHANNELS := 9)


class Small(nn.Module):
    """A causal transformer. `forward` has three styles, and `by_hand` has a gate on each edge."""

    def __init__(self, style="written"):
        super().__init__()
        self.style = style
        self.qkv = nn.ModuleList(nn.Linear(WIDTH, 3 * WIDTH) for _ in range(LAYERS))
        self.out = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS))
        self.classify = nn.Linear(WIDTH, 3)
        for weight in self.parameters():
            nn.init.normal_(weight, std=0.5)

    def forward(self, x, edge_index=None):
        for qkv, out in zip(self.qkv, self.out, strict=True):
            q, k, v = qkv(x).unflatten(-1, (3, HEADS, -1)).unbind(-3)
            if self.style == "edges":
                keys, queries = edge_index
                weights = softmax((q[queries] * k[keys]).sum(-1), queries, num_nodes=len(x))
                mixed = torch.zeros_like(v).index_add(0, queries, weights[..., None] * v[keys])
            else:
                q, k, v = (part.transpose(1, 2) for part in (q, k, v))
                if self.style == "fused":
                    mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=1).transpose(1, 2)
                else:
                    mixed = (causal_weights(q, k) @ v).transpose(1, 2)
            x = x + out(mixed.flatten(-2)).tanh()
        return self.classify(x)

    def by_hand(self, x, gates=None, closed=None):
        """The logits of one sample, and its weights and values. `gates` is (layers, heads, n, n)."""
        seen = []
        for layer, (qkv, out) in enumerate(zip(self.qkv, self.out, strict=True)):
            q, k, v = qkv(x).unflatten(-1, (3, HEADS, -1)).permute(1, 2, 0, 3)
            seen.append((causal_weights(q, k), v))
            messages = seen[-1][0][..., None] * v[:, None]  # (heads, queries, keys, width)
            if gates is not None:
                gate = gates[layer][..., None]
                messages = gate * messages + (1 - gate) * (0 if closed is None else closed[layer])
            x = x + out(messages.sum(2).transpose(0, 1).flatten(1)).tanh()
        return self.classify(x), seen

    @torch.no_grad()
    def messages(self, x):
        return [weights[..., None] * values[:, None] for weights, values in self.by_hand(x)[1]]

    @torch.no_grad()
    def mean_messages(self, x):
        counts = torch.arange(1, len(x) + 1)[:, None]
        return [
            weights[..., None] * (values.cumsum(1) / counts)[:, :, None]
            for weights, values in self.by_hand(x)[1]
        ]

    def effects(self, x, score, closed=None, steps=60):
        """By the midpoint rule."""
        total = 0
        for step in range(steps):
            gates = torch.full((LAYERS, HEADS, len(x), len(x)), (step + 0.5) / steps, requires_grad=True)
            total += torch.autograd.grad(score(self.by_hand(x, gates, closed)[0]), gates)[0] / steps
        return total.numpy()


def causal_weights(q, k):
    logits = q @ k.mT
    return logits.masked_fill(torch.ones_like(logits).triu(1).bool(), -torch.inf).softmax(-1)


def lead(logits):
    """Of class 0 over class 1, at the last node."""
    return logits[..., -1, 0] - logits[..., -1, 1]


def saved_effects(run, sample=0):
    """(layers, heads, n, n)"""
    return np.array(
        [
            [run.effects(sample=sample, layer=layer, head=head).toarray() for head in range(heads)]
            for layer, heads in enumerate(run.heads)
        ]
    )


class Planted(nn.Module):
    """The answer goes from a source to a relay in head 1 of layer 0, and on to the end in head 0 of layer 1.

    Those heads give the first node more weight than the right one. The other two heads carry large messages
    that nothing reads.
    """

    def __init__(self):
        super().__init__()
        self.qkv = nn.ModuleList(nn.Linear(CHANNELS, 12, bias=False) for _ in range(2))
        self.out = nn.ModuleList(nn.Linear(4, CHANNELS, bias=False) for _ in range(2))
        for weight in self.parameters():
            nn.init.zeros_(weight)
        self.embed = nn.Linear(CHANNELS, CHANNELS, bias=False)
        nn.init.eye_(self.embed.weight)
        self._plant(0, 1, asks=RELAY, offers=SOURCE, reads=VALUE, writes=CARRIED)
        self._plant(1, 0, asks=END, offers=RELAY, reads=CARRIED, writes=ANSWER)

    def _plant(self, layer, head, asks, offers, reads, writes):
        queries, keys, values = self.qkv[layer].weight.data.view(3, 2, 2, CHANNELS)
        queries[head, 0, asks], keys[head, 0, offers] = 7, 1
        queries[:, 1, ONE], keys[:, 1, FIRST] = 8, 1
        values[head, 0, reads], values[1 - head, 0, NOISE] = 1, 100
        self.out[layer].weight.data[writes, 2 * head] = 1
        self.out[layer].weight.data[NOISE, 2 - 2 * head] = 1

    def forward(self, x):
        x = self.embed(x)
        for qkv, out, writer in zip(self.qkv, self.out, (RELAY, END), strict=True):
            q, k, v = qkv(x).unflatten(-1, (3, 2, 2)).permute(2, 0, 3, 1, 4)
            written = out(((q @ k.mT).softmax(-1) @ v).transpose(1, 2).flatten(2))
            x = x + written * x[..., writer, None]
        return x[:, -1, ANSWER, None]


def planted_input(size, source, relay, value):
    x = torch.zeros(1, size, CHANNELS)
    x[0, :, NOISE] = torch.linspace(1, 2, size) * value
    x[0, :, ONE] = x[0, 0, FIRST] = x[0, source, SOURCE] = x[0, relay, RELAY] = x[0, -1, END] = 1
    x[0, source, VALUE] = value
    return x
