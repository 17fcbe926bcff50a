"""Knock-outs on models that know nothing of them, against the models' own masks."""

import copy

import pytest
import torch
import transformers
from own.layers import EDGES, Calls, Sat, Written, close, small_graphs
from torch import nn
from torch_geometric import nn as gnn

from attention_capture import UsageError, intervene

IDS = torch.tensor([[5, 6, 7, 8, 9], [0, 0, 3, 4, 5]])
LEFT_PADDED = (IDS > 0).long()


def tiny(name, implementation="sdpa", head=transformers.AutoModel):
    torch.manual_seed(0)
    sizes = {"vocab_size": 20, "hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    if name == "llama":
        sizes |= {"num_key_value_heads": 1}
    config = transformers.AutoConfig.for_model(name, intermediate_size=8, initializer_range=0.5, **sizes)
    return head.from_config(config, attn_implementation=implementation).eval()


def hook_count(model):
    return sum(len(each._forward_hooks) + len(each._forward_pre_hooks) for each in model.modules())


@pytest.mark.parametrize("implementation", ["eager", "sdpa"])
@pytest.mark.parametrize("name", ["bert", "gpt2", "llama"])
def test_a_masked_key_counts_past_the_padding_and_equals_the_models_own_mask(name, implementation):
    model, own_mask = tiny(name, implementation), LEFT_PADDED.clone()
    own_mask[0, 1] = own_mask[1, 3] = 0
    with intervene(model, masked_keys=[1]):
        states = model(input_ids=IDS, attention_mask=LEFT_PADDED).last_hidden_state
    expected = model(input_ids=IDS, attention_mask=own_mask).last_hidden_state
    close(states[IDS > 0].detach(), expected[IDS > 0])
    plain = model(input_ids=IDS, attention_mask=LEFT_PADDED).last_hidden_state
    assert not torch.allclose(states[IDS > 0], plain[IDS > 0], atol=1e-2)


def test_a_silenced_head_equals_zero_columns_in_the_output_projection_and_the_loss_has_gradients():
    model = tiny("gpt2", head=transformers.AutoModelForCausalLM)
    cut = copy.deepcopy(model)
    cut.transformer.h[1].attn.c_proj.weight.data[:4] = 0
    with intervene(model, silenced=[(1, 0)]):
        loss = model(input_ids=IDS, labels=IDS).loss
    expected = cut(input_ids=IDS, labels=IDS).loss
    close(loss.detach(), expected)
    close(*(torch.autograd.grad(y, m.transformer.wpe.weight)[0] for y, m in ((loss, model), (expected, cut))))


def test_the_prior_in_one_layer_equals_zero_queries_there():
    model = tiny("bert")
    blind = copy.deepcopy(model)
    for parameter in blind.encoder.layer[1].attention.self.query.parameters():
        parameter.data.zero_()
    with intervene(model, prior=True, layers=1):
        states = model(IDS, LEFT_PADDED).last_hidden_state
    close(states[IDS > 0].detach(), blind(IDS, LEFT_PADDED).last_hidden_state[IDS > 0])


@pytest.mark.parametrize("implementation", ["eager", "sdpa"])
def test_a_rewrite_that_empties_a_head_in_place_equals_zero_columns_in_the_output_projection(implementation):
    model, seen = tiny("gpt2", implementation), []
    cut = copy.deepcopy(model)
    cut.h[1].attn.c_proj.weight.data[4:] = 0

    def rewrite(layer, weights):
        seen.append((layer, weights.shape))
        weights[:, 1] = 0
        return weights

    with intervene(model, rewrite=rewrite, layers=1):
        states = model(IDS).last_hidden_state
    assert seen == [(1, (2, 2, 5, 5))]
    close(states.detach(), cut(IDS).last_hidden_state)


def test_gates_in_a_rewrite_get_the_gradient_of_gates_written_into_the_model():
    gates, x = torch.ones(2, 2, 5, 5, requires_grad=True), torch.randn(2, 5, 8)
    model, gated = Written().eval(), Written(lambda weights: weights * gates)
    gated.load_state_dict(model.state_dict())
    with intervene(model, rewrite=lambda layer, weights: weights * gates):
        output = model(x)
    close(*(torch.autograd.grad(each.square().sum(), gates)[0] for each in (output, gated(x))))


def test_a_rewrite_on_edges_gets_a_row_for_each_edge():
    model, x = gnn.TransformerConv(8, 4, heads=2).eval(), torch.randn(5, 8)
    with intervene(model, rewrite=lambda layer, weights: weights * (EDGES[1, :, None] != 0)):
        output = model(x, EDGES)
    close(output.detach(), model(x, EDGES[:, EDGES[1] != 0]))


def test_on_a_batch_of_graphs_a_masked_key_equals_the_loss_of_its_edges():
    model, graphs = gnn.TransformerConv(8, 4, heads=2).eval(), small_graphs(3, 5)
    wrapper = Calls(lambda self, data: self.layer(data.x, data.edge_index), layer=model).eval()
    with intervene(wrapper, masked_keys=[1]):
        output = wrapper(graphs)
    kept = ~torch.isin(graphs.edge_index[0], torch.tensor([1, 4]))
    close(output.detach(), model(graphs.x, graphs.edge_index[:, kept]))


@pytest.mark.parametrize("options", [{}, {"masked_keys": []}, {"masked_keys": [0], "layers": []}], ids=str)
def test_an_intervention_that_changes_nothing_gives_the_models_own_output(options):
    for model, inputs in ((tiny("gpt2"), (IDS,)), (Sat(False, True).eval(), (small_graphs(3, 5),))):
        with intervene(model, **options):
            output = model(*inputs)
        assert output[0].equal(model(*inputs)[0])


def test_keys_are_taken_as_a_mask_or_by_name():
    class Tokenizer:
        def convert_ids_to_tokens(self, ids):
            return [f"word{each}" for each in ids]

    model = tiny("bert")

    def states(keys):
        with intervene(model, masked_keys=keys, tokenizer=Tokenizer()):
            return model(IDS, LEFT_PADDED).last_hidden_state[IDS > 0].detach()

    expected = model(IDS, LEFT_PADDED * (IDS != 5)).last_hidden_state[IDS > 0]
    for keys in ("word5", IDS[IDS > 0] == 5, [row[row > 0] == 5 for row in IDS]):
        close(states(keys), expected)
    with pytest.raises(UsageError, match="is 'word5' meant"):
        states("5")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"masked_keys": [9]}, "no sample had the key 9"),
        ({"masked_keys": [-1]}, "at least 0"),
        ({"masked_keys": [0.5]}, "whole number"),
        ({"masked_keys": [True, False]}, "each of the 10 nodes"),
        ({"masked_keys": [[0], [1]]}, "needs the lengths"),
        ({"masked_keys": ["the"]}, "have no names"),
        ({"silenced": [(0.7, 0)]}, "whole number"),
        ({"silenced": [(0, 2)]}, "head 2 is out of range"),
        ({"prior": True, "layers": 1}, "layer 1 is out of range"),
        ({"prior": [0]}, "true or false"),
        ({"rewrite": 0.5}, "must be a function"),
        ({"rewrite": lambda layer, weights: None}, "for layer 0 it returned NoneType"),
        ({"rewrite": lambda layer, weights: weights.detach().numpy()}, "returned ndarray"),
        ({"rewrite": lambda layer, weights: weights > 0}, "returned torch.bool"),
        ({"rewrite": lambda layer, weights: weights.mean(1)}, r"\(2, 2, 5, 5\).*of shape \(2, 5, 5\)"),
    ],
)
def test_what_names_nothing_is_refused_and_no_hook_stays(options, message):
    model = Written().eval()
    with pytest.raises(UsageError, match=message), intervene(model, **options):
        model(torch.randn(2, 5, 8))
    assert hook_count(model) == 0


def test_all_hooks_leave_on_an_error_in_the_block():
    model, x = gnn.GAT(8, 8, 2).eval(), torch.randn(5, 8)
    before = model(x, EDGES)
    with pytest.raises(ZeroDivisionError), intervene(model, prior=True):
        assert not model(x, EDGES).equal(before)
        raise ZeroDivisionError
    assert hook_count(model) == 0 and model(x, EDGES).equal(before)


def test_attention_out_of_reach_is_named():
    class LinearAttention(nn.Module):
        def forward(self, x):
            return x.relu() @ (x.relu().mT @ x)

    model = Calls(lambda self, x: self.linear(self.layer(x)), layer=Written(), linear=LinearAttention())
    with pytest.warns(UserWarning, match="did not reach linear"), intervene(model.eval(), masked_keys=[0]):
        model(torch.randn(1, 5, 8))
