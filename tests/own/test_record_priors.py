"""A mask or bias is part of the prior, however it is written into the logits."""

import numpy as np
import pytest
import torch
from own.layers import Calls, close, heads_of
from torch import nn

CAUSAL = torch.ones(5, 5).tril().bool()
BIAS = torch.arange(150.0).view(3, 2, 5, 5).square().sin()
HIDDEN = -torch.inf


def writing(write):
    def step(logits):
        write(logits)
        return logits

    return step


def into_bias(write):
    def step(logits):
        bias = BIAS.clone()
        write(bias, logits)
        return bias

    return step


def through_the_base(logits):
    view = logits.view(6, 5, 5)
    logits.masked_fill_(~CAUSAL, HIDDEN)
    return view.view_as(logits)


def with_a_reused_bias(logits):
    bias = BIAS.clone()
    logits = logits + bias
    bias.mul_(-3)
    return logits + bias


def by_setting_data(logits):
    logits.data = logits.data + BIAS
    return logits


def entry_by_entry(logits):
    for sample, head, row in np.ndindex(3, 2, 5):
        logits[sample, head, row] += BIAS[sample, head, row]
    return logits


def head_by_head(logits):
    filled = torch.empty(3, 2, 5, 5)
    for head in range(2):
        filled[:, head] = logits[:, head] + BIAS[:, head]
    return filled


def head_by_head_into_bias(bias, logits):
    for head in range(2):
        bias[:, head] += logits[:, head]


BEFORE = {
    "view": writing(lambda s: s.view(6, 5, 5).masked_fill_(~CAUSAL, HIDDEN)),
    "transposed": writing(lambda s: s.mT.add_(BIAS)),
    "data": writing(lambda s: s.data.masked_fill_(~CAUSAL, HIDDEN)),
    "detached": writing(lambda s: s.detach()[1:].add_(BIAS[1:])),
    "diagonal": writing(lambda s: s.diagonal(dim1=2, dim2=3).fill_(HIDDEN)),
    "slice": writing(lambda s: s[:, 1, :, 3:].fill_(HIDDEN)),
    "chunk": writing(lambda s: s.data.chunk(2, 1)[1].sub_(BIAS[:, :1])),
    "two slices": writing(lambda s: (s[..., :3].add_(1), s[..., 2:].mul_(2), s.add_(BIAS))),
    "out": writing(lambda s: torch.add(s[0].detach(), BIAS[0], out=s[0].detach())),
    "index_add": writing(lambda s: s.index_add_(3, torch.tensor([0, 2]), BIAS[..., :2])),
    "into the bias": into_bias(lambda bias, s: bias.add_(s)),
    "into the bias's data": into_bias(lambda bias, s: bias.data.add_(s)),
    "into the bias by head": into_bias(head_by_head_into_bias),
    "a product of constants": lambda s: s + BIAS[0, 0].clone() @ BIAS[0, 1].clone(),
    **{
        each.__name__: each
        for each in (through_the_base, with_a_reused_bias, by_setting_data, entry_by_entry, head_by_head)
    },
}


def check(recorded, weights_from, product=lambda q, k: q @ k.mT):
    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        self.own = weights_from(product(q, k))
        return self.own @ v

    model = Calls(forward, qkv=nn.Linear(8, 24))
    run = recorded(model, lambda: model(torch.randn(3, 5, 8)))
    expected = weights_from(product(torch.zeros(3, 2, 5, 4), torch.zeros(3, 2, 5, 4)))
    assert not run.stored_layers[0].prior.assumed
    for sample in range(3):
        close(heads_of(run, sample=sample), model.own[sample])
        close([run.graph(layer=0, head=h, sample=sample).prior.to_numpy() for h in (0, 1)], expected[sample])


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("kind", BEFORE)
def test_a_write_before_the_softmax(recorded, kind, mode):
    with mode():
        check(recorded, lambda logits: BEFORE[kind](logits).softmax(-1))


def test_a_write_after_the_softmax(recorded):
    halve = writing(lambda weights: weights.data[..., 1].mul_(0.5))
    check(recorded, lambda logits: halve(logits.softmax(-1)))


def test_a_product_that_is_written_into_its_bias(recorded):
    def product(q, k):
        return BIAS.flatten(0, 1).clone().baddbmm_(q.flatten(0, 1), k.flatten(0, 1).mT).view(3, 2, 5, 5)

    check(recorded, lambda logits: logits.softmax(-1), product)
