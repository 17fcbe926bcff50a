"""The effects of attention's edges as one of PyG's explainers."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch_geometric.explain import Explanation
from torch_geometric.explain.algorithm import ExplainerAlgorithm
from torch_geometric.explain.config import (
    ExplanationType,
    MaskType,
    ModelMode,
    ModelReturnType,
    ModelTaskLevel,
)

from attngraph_store.hdf5.reader import read_record
from attngraph_store.records.effects import CLOSED_STATES, Question
from attngraph_store.support.errors import UsageError, require_choice, require_count

from .recorder import record

_MOST_EDGES = 4_000_000


class EffectExplainer(ExplainerAlgorithm):
    """Explains a prediction by the effects that `netsci.explain` finds, for PyG's `Explainer`.

    The score is the lead of the target class, or in a regression the output. The `Explanation` has the signed
    `node_effect` of all edges that read a node, and the `edge_effect` of the attention along each input edge.
    Each mask is the positive part of those, over the largest. A node whose prediction is explained has 1.

    It sees attention alone, so a GPS's local convolution is in neither mask, and attention between nodes that
    share no edge only in that of nodes. It takes one type of nodes, and gives no mask on features.

    Args:
        closed: What a closed edge carries: "zero", or the "mean" value under its query's prior.
        steps: How many gradients are averaged. By default, enough for the effects to add up.
    """

    def __init__(self, *, closed: str = "zero", steps: int | None = None) -> None:
        super().__init__()
        require_choice("closed state", closed, CLOSED_STATES)
        self._closed, self._steps = closed, None if steps is None else require_count("steps", steps)

    def supports(self) -> bool:
        """A node has one effect and not one for each feature, and a regression has no score for a target."""
        config, is_regression = self.explainer_config, self.model_config.mode == ModelMode.regression
        has_target = config.explanation_type == ExplanationType.phenomenon
        return config.node_mask_type in (None, MaskType.object) and not (is_regression and has_target)

    def forward(
        self,
        model: nn.Module,
        x: Tensor,
        edge_index: Tensor,
        *,
        target: Tensor,
        index: Tensor | None = None,
        **kwargs: Any,
    ) -> Explanation:
        if (
            not isinstance(x, Tensor)
            or not isinstance(edge_index, Tensor)
            or edge_index.layout != torch.strided
        ):
            raise UsageError(
                "EffectExplainer takes one type of nodes, with a tensor of edges of shape (2, count)"
            )
        with torch.no_grad(), record(model) as recording:
            output = model(x, edge_index, **kwargs)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            graph = read_record(recording.save(Path(folder, "run.h5"), edge_index=edge_index)).graph
            replay = recording.replay(score=self._score(output, target, index))
            found = replay.gated(Question(closed=self._closed)).effects(self._steps, _MOST_EDGES)
        nodes = np.flatnonzero(~graph.node_data.get("extra_token", np.zeros(graph.size, bool)))
        if len(nodes) != len(x):
            raise UsageError(
                f"the model attends over {len(nodes)} nodes, which are not the {len(x)} rows of x"
            )
        edges = found.edges
        by_pair = sparse.csr_array((edges["value"], (edges["query"], edges["key"])), (graph.size, graph.size))
        sources, targets = nodes[edge_index.numpy(force=True)]
        pairs = (sources, targets) if graph.direction == "out" else (targets, sources)
        _, same, copies = np.unique(pairs, axis=1, return_inverse=True, return_counts=True)
        by_edge = by_pair[pairs] / copies[same] if len(same) else np.empty(0)
        node_effect, edge_effect = (
            torch.tensor(effects, dtype=torch.float32, device=x.device)
            for effects in (found.as_key[nodes], by_edge)
        )
        explanation = Explanation(node_effect=node_effect, edge_effect=edge_effect)
        if self.explainer_config.node_mask_type is not None:
            explanation.node_mask = _mask(node_effect)[:, None]
            if self.model_config.task_level == ModelTaskLevel.node and index is not None:
                explanation.node_mask[index] = 1  # its own features reach it beside attention
        if self.explainer_config.edge_mask_type is not None:
            explanation.edge_mask = _mask(edge_effect)
        return explanation

    def _score(self, output: Tensor, target: Tensor, index: Tensor | None) -> Callable[[Tensor], Tensor]:
        """A sum over the explained rows. `output` fixes each class's rival, so that the score is smooth."""
        mode, rows = self.model_config.mode, slice(None) if index is None else index
        are_probabilities = self.model_config.return_type == ModelReturnType.probs
        if mode == ModelMode.regression:
            return lambda values: values[rows].sum()
        if mode == ModelMode.binary_classification:
            signs = 2 * target.reshape(-1)[rows].to(output) - 1
            return lambda values: (
                (values.logit(1e-7) if are_probabilities else values).reshape(-1)[rows] @ signs
            )
        own = target.reshape(-1, 1)[rows].long()
        rival = torch.atleast_2d(output)[rows].scatter(1, own, -torch.inf).argmax(1, keepdim=True)

        def lead(values: Tensor) -> Tensor:
            logits = torch.atleast_2d(values.clamp(min=1e-30).log() if are_probabilities else values)[rows]
            return (logits.gather(1, own) - logits.gather(1, rival)).sum()

        return lead


def _mask(effects: Tensor) -> Tensor:
    """PyG multiplies features and messages by a mask and by 1 less it, so it must lie between 0 and 1."""
    helping = effects.clamp(min=0)
    return helping / helping.max() if helping.any() else helping
