"""What the user states about a model: how to get a module's weights, and whether two inputs are one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from attngraph_store.support.errors import UsageError

from ..finding.ends import without_features
from ..finding.found import Found, even_prior
from ..nested import tensors_in
from ..sites import Lines, Pairs
from ..tracing.flows import as_array
from ..tracing.places import finest
from ..tracing.spaces import NOWHERE, PADDING, plain
from ..tracing.tracer import Tracer


@dataclass(frozen=True)
class Adapter:
    """How to get the attention of a module that `record` cannot read by itself.

    Args:
        weights: Called after the module as `weights(module, inputs, output)`, where `inputs` maps the names
            of the module's parameters to its arguments. It returns a tensor of (batch, heads, queries, keys),
            or a pair of an `edge_index` and a tensor of (edges, heads), where the target of an edge is its
            query.
        queries: The parameter that holds the queries' states, as (batch, nodes, features) or (nodes,
            features). By default it is the first tensor of floats.
        keys: The parameter that holds the keys' states, for cross attention. By default they are the queries.
        batch_first: False if the states are (nodes, batch, features).
        output: Called as `output(module, inputs, weights)`. It returns what the module would with those
            weights. Only interventions need it.
    """

    weights: Callable[[Any, dict[str, Any], Any], Any]
    queries: str | None = None
    keys: str | None = None
    batch_first: bool = True
    output: Callable[[Any, dict[str, Any], Tensor], Any] | None = None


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


def adapted(
    tracer: Tracer, adapter: Adapter, name: str, module: nn.Module, inputs: dict[str, Any], output: Any
) -> Found:
    given = adapter.weights(module, inputs, output)
    asking = _states(name, inputs, adapter.queries)
    asked = asking if adapter.keys is None else _states(name, inputs, adapter.keys)
    queries, keys = (_nodes(tracer, states, adapter.batch_first) for states in (asking, asked))
    write = adapter.output
    redo = None if write is None else lambda weights: write(module, inputs, weights)
    if isinstance(given, tuple | list) and len(given) == 2:
        found = _on_edges(name, queries.ravel(), keys.ravel(), given[0], given[1])
    else:
        found = _dense(name, queries, keys, given)
    found.redo = redo
    first = next(tensors_in(output), None)
    if first is not None and first.shape[:-1] == asking.shape[:-1]:
        found.places = ((queries if adapter.batch_first else queries.T)[..., None],)
    return found


def _states(name: str, inputs: dict[str, Any], parameter: str | None) -> Tensor:
    chosen = inputs if parameter is None else inputs.get(parameter)
    states = next((each for each in tensors_in(chosen) if each.is_floating_point() and each.ndim > 1), None)
    if states is None:
        raise UsageError(
            f"the adapter for {name} finds no node states in {parameter or 'its arguments'}: "
            f"give Adapter(queries=...) one of {', '.join(inputs)}"
        )
    return states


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
    return Found(nodes, weights.shape[1], lambda: weights, lambda: even_prior(rows), None)
