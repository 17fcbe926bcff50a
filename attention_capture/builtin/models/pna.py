"""PyG's PNA layer as SAT configures it, computed in a faster order with the same parameters.

A message is linear in its receiver, its neighbor and its edge, so each of the three is mapped once and a
message is the sum of three rows. Messages are then reduced a slot at a time: see `Slots`.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.nn import PNAConv

from .structure import Messages, Slots

TOWERS = 4


class Pna(PNAConv):
    """Mean, sum and max in four towers. `forward` is still PyG's; `along` gives the same, faster."""

    def __init__(self, width: int, edge_width: int | None) -> None:
        degrees = torch.ones(2)  # only scalers other than the identity use them
        aggregators = ["mean", "sum", "max"]
        super().__init__(
            width, width, aggregators, ["identity"], degrees, edge_width, TOWERS, divide_input=True
        )

    def along(self, messages: Messages, states: Tensor, edge_states: Tensor | None) -> Tensor:
        """(nodes, width). `edge_states` has the rows that `messages.edges` points to."""
        before, bias = _stacked(self.pre_nns)
        of_nodes, of_edges = before.tensor_split([2 * self.F_in], dim=2)
        if edge_states is None:
            edge_terms = bias[None]  # one row, which all messages carry
        else:
            edge_terms = F.linear(self.edge_encoder(edge_states), of_edges.flatten(0, 1), bias)
        slots = messages.slots(len(states), len(edge_terms))
        towers = _Towers.apply(slots, states, edge_terms, of_nodes, *_stacked(self.post_nns))
        return self.lin(towers)


def _stacked(towers: Any) -> tuple[Tensor, Tensor]:
    """The towers' weights as (towers, outputs, inputs), and their biases end to end."""
    return torch.stack([tower[0].weight for tower in towers]), torch.cat([tower[0].bias for tower in towers])


class _Towers(torch.autograd.Function):
    """From states to the towers' outputs. `before` holds the maps that make messages, and `after` the others.

    The backward pass makes the messages again, which is faster than fetching them from main memory.
    """

    @staticmethod
    def forward(
        ctx: Any,
        slots: Slots,
        states: Tensor,
        edge_terms: Tensor,
        before: Tensor,
        after: Tensor,
        bias: Tensor,
    ) -> Tensor:
        ctx.slots = slots
        ctx.save_for_backward(states, edge_terms, before, after)
        states = states.index_select(0, slots.order)
        parts = [states, *_reduced(_messages(slots, states, edge_terms, before), slots)]
        output = torch.empty_like(states)
        for i, (part, weight) in enumerate(zip(parts, after.chunk(len(parts), dim=2), strict=True)):
            _map(part, weight.mT, output, add=i > 0)
        return output.add_(bias).index_select(0, slots.places)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (states, edge_terms, before, after), slots = ctx.saved_tensors, ctx.slots
        states, gradient = states.index_select(0, slots.order), gradient.index_select(0, slots.order)
        messages = _messages(slots, states, edge_terms, before)
        mean, total, largest = _reduced(messages, slots)
        for_after = torch.cat([_outer(gradient, part) for part in (states, mean, total, largest)], dim=2)
        for_states, for_mean, for_total, for_largest = (
            _map(gradient, weight, torch.empty_like(states)) for weight in after.chunk(4, dim=2)
        )
        for_total.addcmul_(for_mean, slots.inverse_degrees.to(states.dtype))
        _into_gradients(messages.split(slots.sizes), largest, for_total, for_largest)
        *for_ends, for_edges = slots.terms.transposed_sums(messages).tensor_split(
            [len(states), 2 * len(states)]
        )
        for for_end, weight in zip(for_ends, before.chunk(2, dim=2), strict=True):
            _map(for_end, weight, for_states, add=True)
        for_before = torch.cat([_outer(for_end, states) for for_end in for_ends], dim=2)
        for_states = for_states.index_select(0, slots.places)
        return None, for_states, for_edges.clone(), for_before, for_after, gradient.sum(0)


def _by_tower(states: Tensor) -> Tensor:
    """A view of (nodes, width) as (towers, nodes, tower width)."""
    return states.view(len(states), TOWERS, -1).transpose(0, 1)


def _map(states: Tensor, weights: Tensor, output: Tensor, *, add: bool = False) -> Tensor:
    """Each tower's columns times its weights, written or added to its columns of `output`."""
    _by_tower(output).baddbmm_(_by_tower(states), weights.contiguous(), beta=int(add))
    return output


def _outer(gradient: Tensor, states: Tensor) -> Tensor:
    return _by_tower(gradient).mT @ _by_tower(states)


def _messages(slots: Slots, states: Tensor, edge_terms: Tensor, before: Tensor) -> Tensor:
    nodes = len(states)
    table = states.new_empty(2 * nodes + len(edge_terms), states.shape[1])
    of_receiver, of_neighbor = before.chunk(2, dim=2)
    _map(states, of_receiver.mT, table[:nodes])
    _map(states, of_neighbor.mT, table[nodes : 2 * nodes])
    table[2 * nodes :] = edge_terms
    return slots.terms.sums(table)


def _reduced(messages: Tensor, slots: Slots) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, sum and maximum of each node's messages; zeros where it has none."""
    first, *others = messages.split(slots.sizes)
    total = torch.cat([first, first.new_zeros(len(slots.order) - len(first), first.shape[1])])
    largest = total.clone()
    for slot in others:
        total[: len(slot)].add_(slot)
        largest[: len(slot)].clamp_min_(slot)
    return total * slots.inverse_degrees.to(total.dtype), total, largest


def _into_gradients(
    by_slot: Sequence[Tensor], largest: Tensor, for_total: Tensor, for_largest: Tensor
) -> None:
    """Overwrite each message with its gradient. Equal maxima share theirs, as in PyG."""
    ties = torch.zeros_like(largest)
    for slot in by_slot:
        ties[: len(slot)].add_(slot.eq_(largest[: len(slot)]))
    shares = for_largest.div_(ties)
    for is_largest in by_slot:
        count = len(is_largest)
        torch.addcmul(for_total[:count], is_largest, shares[:count], out=is_largest)
