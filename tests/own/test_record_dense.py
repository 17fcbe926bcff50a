"""Dense attention as people write it: the saved weights are those applied, in the order of the input."""

import pytest
import torch
import torch.nn.functional as F
from own.layers import Calls, Written, close, heads_of
from torch import nn
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

LATER = torch.ones(6, 6, dtype=torch.bool).triu(1)
NEAR = (-(torch.arange(6.0)[:, None] - torch.arange(6.0)).square()).softmax(-1)
EVEN = torch.full((6, 6), 1 / 6)


def renormalised(weights):
    return weights / weights.sum(-1, keepdim=True)


def top_two(weights):
    return weights * (weights >= weights.topk(2).values[..., -1:])


def overwritten(weights):
    weights = weights.clone()
    weights[..., 0] = 0
    return weights


@pytest.mark.parametrize(
    "change",
    [
        lambda w: 0.3 * w + 0.7 * NEAR,
        lambda w: w * torch.tensor([1.0, 0.0])[:, None, None],
        lambda w: renormalised(w.masked_fill(LATER, 0)),
        lambda w: F.normalize(w.square(), p=1, dim=-1),
        lambda w: (1.2 * w - 0.1).clamp(0, 1),
        lambda w: torch.einsum("bhij,hg->bgij", w, torch.tensor([[0.2, 0.8], [0.5, 0.1]])),
        lambda w: F.conv2d(w, torch.tensor([[0.2, 0.8], [0.5, 0.1]])[..., None, None]),
        lambda w: w.mean(1, keepdim=True).expand(-1, 2, -1, -1),
        lambda w: (w + w.mT) / 2,
        lambda w: w @ w,
        top_two,
        overwritten,
    ],
)
def test_what_happens_after_the_softmax_is_in_the_weights_and_the_prior(recorded, change):
    layer = Written(change)
    run = recorded(layer, lambda: layer(torch.randn(2, 6, 8)))
    assert run.heads == (2,)
    close(heads_of(run, sample=1), layer.own[1])
    close(run.graph(sample=1, head=0).prior.to_numpy(), change(EVEN.expand(1, 2, 6, 6))[0, 0])


def by_hand(logits):
    powers = (logits - logits.amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True)


@pytest.mark.parametrize(
    "normalise",
    [
        by_hand,
        lambda logits: logits.exp() / (1 + logits.exp().sum(-1, keepdim=True)),
        lambda logits: logits.log_softmax(-1).exp(),
        lambda logits: F.pad(logits, (0, 1), value=0.5).softmax(-1)[..., :-1],
        lambda logits: torch.cat([torch.ones(2, 6, 1), logits], -1).softmax(-1)[..., 1:],
        lambda logits: logits.mT.softmax(-2).mT,
        lambda logits: logits.flatten(0, 1).softmax(1).view(2, 6, 6),
    ],
)
@pytest.mark.parametrize(
    "apply",
    [
        torch.bmm,
        lambda w, v: (v.mT @ w.mT).mT,
        lambda w, v: torch.einsum("...jd,...ij->...id", v, w),
        lambda w, v: (w[..., None] * v[:, None]).sum(2),
    ],
)
def test_every_spelling_of_the_softmax_and_of_the_product(recorded, normalise, apply):
    def forward(self, x):
        q, k, v = self.qkv(x).chunk(3, -1)
        self.own = normalise(q @ k.mT)
        return apply(self.own, v)

    layer = Calls(forward, qkv=nn.Linear(6, 18))
    run = recorded(layer, lambda: layer(torch.randn(2, 6, 6)))
    assert (run.samples, run.heads) == (2, (1,))
    close(run.graph(sample=1).to_numpy(), layer.own[1])
    close(run.graph(sample=1).prior.to_numpy(), normalise(torch.zeros(2, 6, 6))[1])


def test_additive_attention_on_a_dense_adjacency_and_one_module_a_head(recorded):
    def head(self, x, adjacency):
        h = self.project(x)
        logits = F.leaky_relu(self.asks(h) + self.answers(h).T)
        self.own = torch.where(adjacency > 0, logits, -9e15).softmax(1)
        return self.own @ h

    def forward(self, x, adjacency):
        return self.last(torch.cat([self.one(x, adjacency), self.other(x, adjacency)], 1), adjacency)

    def make(width):
        return Calls(head, project=nn.Linear(width, 6), asks=nn.Linear(6, 1), answers=nn.Linear(6, 1))

    model, adjacency = Calls(forward, one=make(6), other=make(6), last=make(12)), (~LATER).float()
    run = recorded(model, lambda: model(torch.randn(6, 6), adjacency))
    assert (run.heads, run.stacks) == ((2, 1), {"main": [0, 1]})
    close(heads_of(run), torch.stack([model.one.own, model.other.own]))
    close(run.graph(layer=1).prior.to_numpy(), renormalised(adjacency))


def test_heads_in_a_loop_are_one_layer_and_two_towers_are_two_chains(recorded):
    def loop(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, 4)).permute(2, 3, 0, 1, 4)
        self.own = [(q[head] @ k[head].mT).softmax(-1) for head in range(2)]
        return sum(weights @ values for weights, values in zip(self.own, v, strict=True))

    model = Calls(loop, qkv=nn.Linear(8, 24))
    close(
        heads_of(recorded(model, lambda: model(torch.randn(2, 6, 8))), sample=1), torch.stack(model.own)[:, 1]
    )
    towers = nn.ModuleList(
        nn.TransformerEncoder(
            nn.TransformerEncoderLayer(8, 1, 8, batch_first=True), 2, enable_nested_tensor=False
        )
        for _ in range(2)
    )
    model = Calls(lambda self, x: torch.cat([tower(x) for tower in self.towers], -1), towers=towers)
    assert list(recorded(model, lambda: model(torch.randn(1, 6, 8))).stacks.values()) == [[0, 1], [2, 3]]


@pytest.mark.parametrize("axes", [(1, 2), (2, 1)])
def test_heads_that_are_stacked_along_the_queries(recorded, axes):
    def forward(self, x):
        q, k = self.q(x).view(2, 3, 3, 4), self.k(x)
        self.own = torch.einsum("bihd,bjd->bhij", q, k).softmax(-1)
        return F.scaled_dot_product_attention(q.permute(0, *axes, 3).flatten(1, 2), k, k, scale=1.0)

    model = Calls(forward, q=nn.Linear(8, 12), k=nn.Linear(8, 4))
    close(heads_of(recorded(model, lambda: model(torch.randn(2, 3, 8))), sample=1), model.own[1])


ORDER = torch.tensor([3, 0, 5, 1, 4, 2])


def written_back(x):
    moved = torch.empty_like(x)
    moved[:, ORDER.argsort()] = x
    return moved


@pytest.mark.parametrize(
    "move",
    [
        lambda x: x[:, ORDER],
        lambda x: x.index_select(1, ORDER),
        lambda x: x.gather(1, ORDER[None, :, None].expand_as(x)),
        lambda x: torch.stack([x[:, place] for place in ORDER.tolist()], 1),
        lambda x: torch.cat([x[:, place : place + 1] for place in ORDER], 1),
        lambda x: torch.zeros_like(x).scatter(1, ORDER.argsort()[None, :, None].expand_as(x), x),
        lambda x: torch.zeros_like(x).index_add(1, ORDER.argsort(), x),
        lambda x: torch.eye(6)[ORDER] @ x,
        written_back,
    ],
)
def test_nodes_that_are_reordered_between_layers_are_put_back(recorded, move):
    model = Calls(lambda self, x: self.second(move(self.first(x))), first=Written(), second=Written())
    run = recorded(model, lambda: model(torch.randn(2, 6, 8)))
    assert run.stacks == {"main": [0, 1]}
    close(heads_of(run, 1, sample=1)[:, ORDER][:, :, ORDER], model.second.own[1])


def test_axial_attention_on_a_square_grid(recorded):
    def forward(self, x):
        x = self.rows(x.flatten(0, 1)).view(3, 3, 3, 8)
        return self.columns(x.transpose(1, 2).flatten(0, 1))

    model = Calls(forward, rows=Written(), columns=Written())
    run = recorded(model, lambda: model(torch.randn(3, 3, 3, 8)))
    assert (run.samples, run.size) == (3, 27)
    close(heads_of(run, 0, sample=2)[:, 3:6, 3:6], model.rows.own[7])
    close(heads_of(run, 1, sample=2)[:, 1::3, 1::3], model.columns.own[7])


def test_a_batch_that_the_model_sorts_repeats_or_loops_over(recorded):
    layer, x = Written(), torch.randn(3, 6, 8)
    layer(x)
    own = layer.own
    for function, order in (
        (lambda self, x: self.layer(x[[2, 0, 1]]), [0, 1, 2]),
        (lambda self, x: torch.cat([self.layer(each[None]) for each in x]), [0, 1, 2]),
    ):
        model = Calls(function, layer=layer)
        run = recorded(model, lambda model=model: model(x))
        assert (run.samples, run.heads) == (3, (2,))
        for sample in order:
            close(heads_of(run, sample=sample), own[sample])
    model = Calls(
        lambda self, x: self.layer(*[torch.cat([x, x])] * 3),
        layer=nn.MultiheadAttention(8, 2, batch_first=True),
    )
    run = recorded(model, lambda: model(x))
    assert (run.samples, run.heads) == (6, (2,))


def test_a_text_keeps_its_order_around_the_patches_that_fill_its_placeholders(recorded):
    def forward(self, ids, patches):
        return self.reads(self.embed(ids).masked_scatter((ids == 0)[..., None], self.looks(patches)))

    model = Calls(forward, embed=nn.Embedding(9, 8), looks=Written(), reads=Written())
    run = recorded(model, lambda: model(torch.tensor([[5, 0, 0, 0, 7]] * 2), torch.randn(2, 3, 8)))
    close(heads_of(run, 0, sample=1), model.looks.own[1])
    close(heads_of(run, 1, sample=1), model.reads.own[1])


def test_merged_nodes_start_a_new_chain_even_if_they_share_a_token(recorded):
    def forward(self, x):
        x = self.first(torch.cat([self.cls.expand(1, 1, 8), x], 1))
        return self.second(torch.cat([x[:, :1], F.avg_pool1d(x[:, 1:].mT, 2).mT], 1))

    model = Calls(forward, cls=nn.Parameter(torch.randn(8)), first=Written(), second=Written())
    assert list(recorded(model, lambda: model(torch.randn(1, 6, 8))).stacks.values()) == [[0], [1]]


def test_tokens_cut_from_the_rows_of_a_table(recorded):
    def forward(self, table):
        x = table[..., None] * self.scale
        return self.second(x + self.first(x))

    model = Calls(forward, scale=nn.Parameter(torch.randn(6, 8)), first=Written(), second=Written())
    run = recorded(model, lambda: model(torch.randn(2, 6)))
    assert run.stacks == {"main": [0, 1]}
    close(heads_of(run, 1, sample=1), model.second.own[1])


def test_convolutions_and_shifts_between_layers_leave_the_nodes_alone(recorded):
    def forward(self, x):
        x = self.first(x)
        x = 0.5 * F.pad(x, (0, 0, 1, -1)) + 0.5 * x
        x = self.conv(F.pad(x.mT, (2, 0))).mT
        return self.second(self.lstm(x)[0])

    modules = {"conv": nn.Conv1d(8, 8, 3), "lstm": nn.LSTM(8, 8, batch_first=True)}
    model = Calls(forward, first=Written(), second=Written(), **modules)
    run = recorded(model, lambda: model(torch.randn(2, 6, 8)))
    assert (run.size, run.stacks) == (12, {"main": [0, 1]})


@pytest.mark.parametrize(("bias", "shift"), [(causal_lower_right, 2), (causal_upper_left, 0)])
def test_causal_bias_objects_where_the_last_nodes_ask(recorded, bias, shift):
    model = Calls(lambda _, x: F.scaled_dot_product_attention(x[:, :, 2:], x, x, attn_mask=bias(4, 6)))
    x, blocked = torch.randn(1, 2, 6, 8), torch.ones(4, 6, dtype=torch.bool).triu(1 + shift)
    own = (x[:, :, 2:] @ x.mT / 8**0.5).masked_fill(blocked, -torch.inf).softmax(-1)
    close(heads_of(recorded(model, lambda: model(x)))[:, 2:, : 4 + shift], own[0, :, :, : 4 + shift])


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention_with_a_score_and_a_mask(recorded):
    mask, bias = create_block_mask(lambda b, h, i, j: i >= j, None, None, 6, 6, "cpu"), torch.randn(2, 6, 6)

    def forward(self, x):
        self.q, self.k, v = self.qkv(x).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        return flex_attention(self.q, self.k, v, lambda s, b, h, i, j: s + bias[h, i, j], mask)

    model = Calls(forward, qkv=nn.Linear(8, 24))
    with torch.no_grad():
        run = recorded(model, lambda: model(torch.randn(2, 6, 8)))
    masked = bias.masked_fill(LATER, -torch.inf)
    close(heads_of(run, sample=1), (model.q @ model.k.mT / 2 + masked).softmax(-1)[1])
    close(run.graph(sample=1, head=1).prior.to_numpy(), masked[1].softmax(-1))


@pytest.mark.parametrize("make", [Written, lambda: nn.TransformerEncoderLayer(8, 2, 16, 0, batch_first=True)])
def test_autocast_changes_neither_outputs_nor_gradients(recorded, make):
    model, x, results = make().eval(), torch.randn(2, 6, 8, requires_grad=True), []

    def call():
        with torch.autocast("cpu", torch.bfloat16):
            output = model(x)
        results.append((output, torch.autograd.grad(output[0, 0, 0], x)[0]))

    rounded = heads_of(recorded(model, call), sample=1)
    call()
    assert all(map(torch.equal, *results))
    assert abs(rounded - heads_of(recorded(model, lambda: model(x)), sample=1)).max() < 0.02


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("samples", [1, 2])
def test_long_attention_is_kept_as_queries_and_keys(recorded, is_causal, samples):
    model = Calls(lambda _, x: F.scaled_dot_product_attention(x, x, x, is_causal=is_causal))
    x = torch.randn(samples, 2, 512, 4)
    run = recorded(model, lambda: model(x))
    own = F.scaled_dot_product_attention(x, x, torch.eye(512).expand(samples, 2, -1, -1), is_causal=is_causal)
    close(heads_of(run, sample=samples - 1), own[-1])
    assert run.path.stat().st_size < 512**2
