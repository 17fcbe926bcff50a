"""What the user states about a model: how to get a module's weights, and whether two inputs are one."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from attngraph_store.support.errors import UsageError

from ..finding.ends import without_features
from ..finding.found import Found, even_prior
from ..libraries import pyg
from ..nested import tensors_in
from ..sites import Lines, Pairs
from ..tracing.flows import as_array
from ..tracing.places import finest
from ..tracing.spaces import NOWHERE, PADDING, is_node, plain
from ..tracing.tracer import Tracer
from .calls import ModuleCall


@dataclass(frozen=True)
class Adapter:
    """How to get the attention of a module that `record` cannot read by itself.

    Args:
        weights: Called after the module as `weights(module, inputs, output)`, where `inputs` maps the names
            of the module's parameters to its arguments. A PyG graph among them is as the module got it, with
            any attributes that the module added. It returns a tensor of (batch, heads, queries, keys),
            or a pair of an `edge_index` and a tensor of (edges, heads), where the target of an edge is its
            query.
        queries: The parameter that holds the queries' states, as (batch, nodes, features) or (nodes,
            features). By default it is the first tensor of floats. Of a graph it is `x`, and a name such as
            "batch.h" gives another attribute.
        keys: The parameter that holds the keys' states, for cross attention. By default they are the queries.
        batch_first: False if the states are (nodes, batch, features).
        output: Called as `output(module, inputs, weights)`. It returns what the module would with those
            weights. Only interventions need it.
        prior: Called like `weights`. It returns the weights with the content logits at zero, as a tensor that
            broadcasts to them. Where their rows sum to 1, its rows are scaled to that. By default the prior
            is assumed to be even over the nonzero weights, or over the edges.
    """

    weights: Callable[[Any, dict[str, Any], Any], Any]
    queries: str | None = None
    keys: str | None = None
    batch_first: bool = True
    output: Callable[[Any, dict[str, Any], Tensor], Any] | None = None
    prior: Callable[[Any, dict[str, Any], Any], Any] | None = None


@dataclass(frozen=True)
class Options:
    """The options of `record` that say how a model is read."""

    adapters: Mapping[Any, Any] = field(default_factory=dict)
    same_nodes: bool | None = None

    def adapters_in(self, model: nn.Module) -> dict[nn.Module, Adapter]:
        found: dict[nn.Module, Adapter] = {}
        for which, adapter in self.adapters.items():
            modules = [
                module
                for name, module in model.named_modules()
                if which is module or which == name or (isinstance(which, type) and isinstance(module, which))
            ]
            if not modules:
                raise UsageError(
                    f"adapters names {which!r}, which is no module of the model, by name or class"
                )
            if not isinstance(adapter, Adapter) and not callable(adapter):
                raise UsageError(f"the adapter for {which!r} must be an Adapter or a function")
            found |= dict.fromkeys(modules, adapter if isinstance(adapter, Adapter) else Adapter(adapter))
        return found


@dataclass(frozen=True)
class Adapted:
    """One call of a module, read through its adapter. `states_in` picks the node states from its output."""

    found: Found
    ancestry: int
    states_in: Callable[[Any], Any]


def adapted(tracer: Tracer, adapter: Adapter, call: ModuleCall, output: Any) -> Adapted:
    name, module = call.name, call.module
    inputs = call.arguments | {
        parameter: pyg.as_before(call.arguments[parameter], graph) for parameter, graph in call.graphs.items()
    }
    asking = _states(name, inputs, adapter.queries)
    asked = asking if adapter.keys is None else _states(name, inputs, adapter.keys)
    given = adapter.weights(module, inputs, output)
    queries, keys = (_nodes(tracer, states, adapter.batch_first) for states in (asking, asked))
    if isinstance(given, tuple | list) and len(given) == 2:
        found = _on_edges(name, queries.ravel(), keys.ravel(), given[0], given[1])
    else:
        found = _dense(name, _by_graph(queries, inputs, given), _by_graph(keys, inputs, given), given)
    if adapter.prior is not None:
        prior = _stated_prior(name, adapter.prior(module, inputs, output), found)
        found.prior, found.plain_prior, found.is_prior_assumed = lambda: prior, None, False
    if (write := adapter.output) is not None:
        found.redo = lambda weights: pyg.overwritten(output, write(module, inputs, weights))
    states_in = partial(pyg.states_of, attribute=(adapter.queries or "").partition(".")[2] or "x")
    first = next(tensors_in(states_in(output)), None)
    if first is not None and first.shape[:-1] == asking.shape[:-1]:
        found.places = ((queries if adapter.batch_first else queries.T)[..., None],)
    return Adapted(found, tracer.ancestry([inputs, asking, asked]), states_in)


def _states(name: str, inputs: dict[str, Any], parameter: str | None) -> Tensor:
    argument, _, attribute = str(parameter).partition(".")
    given = inputs.values() if parameter is None else [inputs.get(argument)]
    states = next(
        filter(_may_be_states, tensors_in([pyg.states_of(each, attribute or "x") for each in given])), None
    )
    if states is None:
        raise UsageError(
            f"the adapter for {name} finds no node states in {parameter or 'its arguments'}: "
            f"give Adapter(queries=...) one of {', '.join(_names_of_states(inputs)) or 'its tensors'}"
        )
    return states


def _may_be_states(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point() and value.ndim > 1


def _names_of_states(inputs: dict[str, Any]) -> Iterator[str]:
    for name, value in inputs.items():
        if pyg.is_graph(value):
            yield from (f"{name}.{own}" for own, item, _ in pyg.attributes_of(value) if _may_be_states(item))
        elif any(map(_may_be_states, tensors_in(value))):
            yield name


def _by_graph(ids: np.ndarray, inputs: dict[str, Any], weights: Any) -> np.ndarray:
    """Flat nodes as `to_dense_batch` pads them, if the weights have a matrix for each graph of a batch."""
    graphs = [pyg.structure_of(each) for each in inputs.values() if pyg.is_graph(each)]
    batch = next(
        (each[pyg.BATCH] for each in (inputs, *graphs) if isinstance(each.get(pyg.BATCH), Tensor)), None
    )
    if batch is None or batch.shape != ids.shape or ids.ndim != 1 or getattr(weights, "ndim", 0) != 4:
        return ids
    sizes = np.bincount(as_array(batch))
    if len(sizes) != len(weights) or sizes.max() > weights.shape[3] or (batch.diff() < 0).any():
        return ids
    lines = np.full((len(sizes), weights.shape[3]), PADDING)
    lines[np.arange(weights.shape[3]) < sizes[:, None]] = ids
    return lines


def _stated_prior(name: str, given: Any, found: Found) -> Tensor:
    weights = found.weights().detach().float()
    try:
        prior = torch.as_tensor(given, device=weights.device).detach().float()
        prior = prior[:, None] if weights.ndim == 2 and prior.ndim == 1 else prior
        prior = prior.expand_as(weights)
    except (RuntimeError, TypeError, ValueError) as error:
        raise UsageError(
            f"the adapter's prior for {name} must be a tensor that broadcasts to its weights, "
            f"{tuple(weights.shape)}, and is {tuple(getattr(given, 'shape', ())) or type(given).__name__}"
        ) from error
    is_real = torch.as_tensor(np.logical_and(*map(is_node, found.nodes.ends())), device=prior.device)
    prior, weights = prior.where(is_real, 0), weights.where(is_real, 0)
    if not (prior.isfinite() & (prior >= 0)).all():
        raise UsageError(f"the adapter's prior for {name} must be finite and not negative, as weights are")
    sums = _row_sums(weights, found.nodes)
    if ((sums == 0) | ((sums - 1).abs() < 1e-2)).all():
        return prior / _row_sums(prior, found.nodes).clamp(min=torch.finfo().tiny)
    return prior


def _row_sums(weights: Tensor, nodes: Lines | Pairs) -> Tensor:
    if isinstance(nodes, Lines):
        return weights.sum(-1, keepdim=True)
    rows = torch.as_tensor(nodes.rows, device=weights.device)
    return weights.new_zeros(len(nodes.queries), weights.shape[1]).index_add(0, rows, weights)[rows]


def _nodes(tracer: Tracer, states: Tensor, batch_first: bool) -> np.ndarray:
    if not tracer.flow(states).places:
        tracer.start(states, "")
    ids = finest(without_features(tracer.spaces, tracer.flow(states).places, [states.ndim - 1]))
    assert ids is not None
    ids = np.broadcast_to(plain(ids[..., 0]), states.shape[:-1])
    return np.where(ids == NOWHERE, PADDING, ids) if batch_first else np.where(ids == NOWHERE, PADDING, ids).T


def _dense(name: str, queries: np.ndarray, keys: np.ndarray, weights: Any) -> Found:
    shape = tuple(weights.shape) if isinstance(weights, Tensor) else ()
    lines = shape[0] if len(shape) == 4 else 0
    if not lines or any(
        ids.size != lines * count or (ids.ndim > 1 and len(ids) != lines)
        for ids, count in ((queries, shape[2]), (keys, shape[3]))
    ):
        raise UsageError(
            f"the adapter for {name} must give (batch, heads, queries, keys) for states of {queries.shape} "
            f"nodes, or (edge_index, weights), and gave {shape or type(weights).__name__}"
        )

    def prior() -> Tensor:
        allowed = (weights > 0).any(1, keepdim=True)
        return allowed / allowed.sum(-1, keepdim=True).clamp(min=1)

    nodes = Lines(queries.reshape(lines, -1), keys.reshape(lines, -1))
    return Found(nodes, shape[1], lambda: weights, prior, None, is_prior_assumed=True)


def _on_edges(name: str, queries: np.ndarray, keys: np.ndarray, edge_index: Any, weights: Any) -> Found:
    edges = as_array(torch.as_tensor(edge_index, device="cpu"))
    weights = weights if isinstance(weights, Tensor) else torch.as_tensor(weights, device="cpu")
    fits = weights.ndim == 2 and edges.shape == (2, len(weights)) and edges.dtype.kind in "iu"
    if not fits or (edges < 0).any() or (edges >= [[len(keys)], [len(queries)]]).any():
        raise UsageError(
            f"the adapter for {name} must give an edge_index of (2, edges) among its {len(queries)} nodes "
            f"and weights of (edges, heads), and gave {edges.shape} and {tuple(weights.shape)}"
        )
    rows = torch.as_tensor(edges[1], device=weights.device)
    nodes = Pairs(queries, keys, edges[1].copy(), edges[0].copy())
    return Found(
        nodes,
        weights.shape[1],
        lambda: weights,
        lambda: even_prior(rows),
        None,
        is_prior_assumed=True,
        plain_prior="even",
    )
