"""Padding is what the inputs say it is, and what is saved is what ran."""

import pytest
import torch
import torch.nn.functional as F
from own.generating import alone, assert_saved, node_data, tiny
from own.layers import EDGES, Calls, Written, close, heads_of
from torch import nn
from torch_geometric.nn import GAT

from attention_capture import AttngraphError

PLACES = torch.arange(6)


def masked(mask_of):
    """One layer, under the mask that `mask_of` makes of what else the model is given."""

    def forward(self, x, given):
        q, k, v = self.qkv(x).unflatten(2, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        self.own = (q @ k.mT / 2).masked_fill(~mask_of(given), -torch.inf).softmax(-1).detach()
        return F.scaled_dot_product_attention(q, k, v, mask_of(given))

    return Calls(forward, qkv=nn.Linear(8, 24))


def same_block(numbers):
    return numbers[:, None, :, None] == numbers[:, None, None]


def sizes(run):
    return run.input_graph.sample_sizes.tolist()


@pytest.mark.parametrize(
    ("given", "real_of"),
    [
        (PLACES[None] < 4, lambda real: real),
        (PLACES[None] >= 4, lambda is_padding: ~is_padding),
        (torch.tensor([4]), lambda lengths: lengths[:, None] > PLACES),
    ],
)
def test_hidden_keys_that_an_input_singles_out_are_padding(recorded, given, real_of):
    model = masked(lambda given: real_of(given)[:, None, None])
    close(heads_of(recorded(model, lambda: model(torch.randn(1, 6, 8), given))), model.own[0, :, :4, :4])


def test_a_pad_token_is_padding_and_an_unknown_label_is_not(recorded):
    layer, numbers = masked(lambda numbers: (numbers != 1)[:, None, None]), torch.tensor([[5, 6, 7, 8, 1, 1]])
    model = Calls(lambda self, ids: self.layer(self.embed(ids), ids), layer=layer, embed=nn.Embedding(9, 8))
    assert sizes(recorded(model, lambda: model(numbers))) == [4]
    assert sizes(recorded(layer, lambda: layer(torch.randn(1, 6, 8), numbers))) == [6]


@pytest.mark.parametrize("lines", [1, 2, 6])
def test_rows_that_only_ask_are_nodes(recorded, lines):
    model = masked(lambda mask: mask)
    run = recorded(model, lambda: model(torch.randn(lines, 6, 8), (PLACES < 4).expand(6, 6)))
    close(heads_of(run, sample=0), model.own[0])


def test_a_key_that_a_later_layer_sees_is_a_node(recorded):
    first = masked(lambda real: real[:, None, None])
    model = Calls(
        lambda self, x, real: self.last(self.first(x, real).transpose(1, 2).flatten(2)),
        first=first,
        last=Written(),
    )
    run = recorded(model, lambda: model(torch.randn(1, 6, 8), PLACES[None] > 0))
    close(heads_of(run, 1), model.last.own[0])


def test_hidden_keys_that_nothing_explains_are_refused_until_the_user_says(recorded):
    model, real = masked(lambda mask: mask), torch.tensor([[3], [5]]) > PLACES
    inputs = torch.randn(2, 6, 8), real[:, None, None].expand(2, 1, 6, 6)
    with pytest.raises(AttngraphError, match=r"padding or nodes.*attention_mask="):
        recorded(model, lambda: model(*inputs))
    assert sizes(recorded(model, lambda: model(*inputs), attention_mask=real)) == [3, 5]
    assert sizes(recorded(model, lambda: model(*inputs), attention_mask=torch.ones(2, 6))) == [6, 6]


def test_weight_on_padding_is_a_named_remainder(recorded):
    model, is_padding = nn.Transformer(8, 2, 1, 1, 8, batch_first=True), torch.tensor([[4], [6]]) <= PLACES
    with pytest.warns(
        UserWarning, match="no mask hides the padding from layer decoder.layers.0.multihead_attn"
    ):
        run = recorded(
            model, lambda: model(torch.randn(2, 6, 8), torch.randn(2, 3, 8), src_key_padding_mask=is_padding)
        )
    assert run.provenance["remainders"] == {"decoder.layers.0.multihead_attn": "padding"}


def test_numbered_documents_are_samples(recorded):
    model = masked(same_block)
    run = recorded(
        model, lambda: model(torch.randn(2, 6, 8), torch.tensor([[0, 0, 1, 1, 1, 1], [0, 0, 0, 1, 1, 1]]))
    )
    assert sizes(run) == [2, 4, 3, 3]
    close(heads_of(run, sample=3), model.own[1, :, 3:, 3:])


@pytest.mark.parametrize("numbers", [PLACES < 4, [1, 1, 2, 2, 0, 0], [0, 0, 0, 0, -1, -1]])
def test_blocks_that_may_be_padding_are_refused_until_the_user_says(recorded, numbers):
    model, inputs = masked(same_block), (torch.randn(1, 6, 8), torch.as_tensor(numbers)[None])
    with pytest.raises(AttngraphError, match="sample 0 falls into blocks that never meet"):
        recorded(model, lambda: model(*inputs))
    assert sizes(recorded(model, lambda: model(*inputs), batch=PLACES // 4)) == [4, 2]
    assert sizes(recorded(model, lambda: model(*inputs), batch=PLACES * 0)) == [6]


def test_documents_that_a_wrapper_packs_under_a_window_are_samples(recorded):
    def forward(self, ids):
        return self.model(ids, position_ids=torch.arange(8)[None] % 5, use_cache=False)

    wrapper, ids = Calls(forward, model=tiny("mistral", sliding_window=3)), torch.randint(3, 60, (1, 8))
    run = recorded(wrapper, lambda: wrapper(ids))
    assert sizes(run) == [5, 3]
    assert_saved(run, 1, alone(wrapper.model, ids[0, 5:]))


def test_a_mask_that_is_a_disconnected_graph_says_so(recorded):
    model = masked(same_block)
    with pytest.warns(UserWarning, match="cuts sample 0 into parts"):
        assert sizes(recorded(model, lambda: model(torch.randn(1, 6, 8), PLACES[None] % 2))) == [6]


def test_packed_documents_that_the_model_did_not_keep_apart_say_so(recorded):
    model, ids, positions = tiny("llama"), torch.randint(3, 60, (1, 6)), PLACES[None] % 3
    with pytest.warns(UserWarning, match="position ids start again within sample 0"):
        run = recorded(model, lambda: model(ids, position_ids=positions, attention_mask=torch.ones(1, 6)))
    assert_saved(run, 0, alone(model, ids[0], position_ids=positions, attention_mask=torch.ones(1, 6)))


def test_an_empty_text_is_named_and_the_others_keep_their_numbers_and_labels(recorded):
    model, ids = tiny("llama"), torch.tensor([[5, 6, 0], [0, 0, 0], [7, 8, 9]])
    with pytest.warns(
        UserWarning, match="of the 3 samples given, the run lacks sample 1: it holds only padding"
    ):
        run = recorded(model, lambda: model(ids, attention_mask=ids > 0), labels=[10, 11, 12])
    data = run.input_graph.sample_data
    assert (data["index"].tolist(), data["target"].tolist()) == ([0, 2], [10, 12])
    assert node_data(run, 1)["token_id"].tolist() == [7, 8, 9]


def test_a_sample_with_nan_is_named_and_the_rest_of_its_batch_is_saved(recorded):
    model, x = nn.Sequential(Written(), Written()), torch.randn(2, 2, 6, 8)
    x[1, 0, 3] = torch.nan
    with pytest.warns(UserWarning, match="lacks sample 2: its attention is not finite"):
        run = recorded(model, lambda: [model(batch) for batch in x])
    assert run.input_graph.sample_data["index"].tolist() == [0, 1, 3]
    close(heads_of(run, 1, sample=2), model[1].own[1])


def test_a_graph_without_nodes_is_named(recorded):
    model = GAT(8, 8, 1)
    with pytest.warns(UserWarning, match="lacks sample 1"):
        run = recorded(model, lambda: model(torch.randn(7, 8), EDGES, batch=torch.tensor([0] * 5 + [2] * 2)))
    assert run.input_graph.sample_data["index"].tolist() == [0, 2]


def test_passes_through_other_layers_are_refused(recorded):
    model = Calls(lambda self, x, deep: self.b(self.a(x)) if deep else self.a(x), a=Written(), b=Written())
    with pytest.raises(AttngraphError, match="samples 0 and 2 differ in layer b"):
        recorded(model, lambda: [model(torch.randn(2, 6, 8), deep) for deep in (True, False)])


def test_a_pass_that_could_not_be_read_is_refused(recorded):
    model, ids = tiny("gpt2"), torch.randint(3, 60, (1, 5))
    cache = model(ids).cache
    with (
        pytest.warns(UserWarning, match="filled before"),
        pytest.raises(AttngraphError, match="pass 1 of the 2"),
    ):
        recorded(model, lambda: [model(ids), model(ids, cache=cache)])
