"""What a recorded model does after its last attention: its last node states, and what its outputs are."""

import torch
from torch import Tensor

from .session import LateOperation, Session


def last_states(session: Session, outputs: Tensor, declared: object) -> tuple[Tensor, Tensor] | None:
    """The last tensor with one row for each node that the outputs come from, and those rows' nodes.

    `declared` goes first: it is what the model's library calls its last states. A tensor that has lost some
    nodes, as when [CLS] is cut off before pooling, gives way to an earlier one that has them.
    """
    steps = _steps_to(session, outputs)
    made = [tensor for step in steps for tensor in step.outputs]
    best, most = None, len(session.plan.sizes)  # one row a sample is a readout
    for tensor in [*(each for each in made if each is declared), *reversed(made)]:
        if (nodes := session.nodes_of(tensor)) is not None:
            real = nodes[nodes >= 0]
            if most < len(real) == len(real.unique()):
                best, most = (tensor, nodes), len(real)
    if best is None or best[0] is declared:
        return best
    return _unweighted(session, steps, best[0]), best[1]


def _steps_to(session: Session, outputs: Tensor) -> list[LateOperation]:
    """Those since the last attention that the outputs come from, in order."""
    needed, steps = {id(outputs)}, []
    for step in reversed(session.since_attention):
        if any(id(tensor) in needed for tensor in step.outputs):
            needed.update(map(id, step.operands))
            steps.append(step)
    return steps[::-1]


def _unweighted(session: Session, steps: list[LateOperation], states: Tensor) -> Tensor:
    """A readout may first weigh each node, as attention pooling does. The states are the earlier factor."""
    last = next(step for step in reversed(steps) if any(tensor is states for tensor in step.outputs))
    factors = {id(tensor) for tensor in last.operands if session.nodes_of(tensor) is not None}
    if last.name != "mul" or not factors.issuperset(map(id, last.operands)) or len(last.operands) < 2:
        return states
    made = (tensor for step in steps for tensor in step.outputs)
    return next((tensor for tensor in made if id(tensor) in factors and tensor.shape == states.shape), states)


def has_pairs_as_rows(session: Session, outputs: Tensor) -> bool:
    """Whether each row was made from the rows of two nodes, as the score of a link is.

    Messages are made so too, but they are then summed at their targets.
    """
    of_pairs: set[int] = set()
    for step in _steps_to(session, outputs):
        stays = not step.is_summed and any(id(tensor) in of_pairs for tensor in step.operands)
        if stays or (step.is_gathered and _joins_nodes(session, step)):
            of_pairs.update(map(id, step.outputs))
    return id(outputs) in of_pairs


def _joins_nodes(session: Session, step: LateOperation) -> bool:
    """Whether two operands have different nodes in the same row, and the result has as many rows."""
    found = (session.nodes_of(tensor) for tensor in step.operands)
    first, *others = [nodes.flatten() for nodes in found if nodes is not None] or [torch.empty(0)]
    result = step.outputs[0]
    keeps_rows = len(first) in (result.numel(), result.shape[:-1].numel())
    return keeps_rows and any(len(nodes) == len(first) and not nodes.equal(first) for nodes in others)


def has_nodes_as_columns(session: Session, outputs: Tensor) -> bool:
    """Whether the last axis runs over nodes, as in `states @ states.T`."""
    places = session.tracer.flow(outputs).places
    return any(ids.shape[-1] > 1 and session.numbers(ids).max() >= 0 for ids in places)
