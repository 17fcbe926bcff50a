"""Recorded passes as one run, whose attention is read from the spool as it is written."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
from torch import nn

from attngraph_store.records.schema import Layer, Record
from attngraph_store.support.arrays import as_array

from ...finding import reasons
from ...libraries import pyg, transformers
from ...sites import Lines
from ...spool import Spool
from ...tracing.spaces import Spaces
from ..passes import Pass
from .annotations import Annotations, for_each_pass
from .chains import gaps_in
from .input_graph import input_graph, sequence_names
from .layers import RecordedLayer, episodes, layers_of
from .layout import Layout, lay_out
from .matrices import layer_matrices
from .pieces import Cutter


@dataclass
class Arrangement:
    """The layouts of the passes that go into the run, and what the user must be told."""

    layouts: list[Layout]
    left_out: dict[str, str]
    warnings: list[str]


def arrange(spaces: Spaces, passes: Sequence[Pass], mask: Any = None, batch: Any = None) -> Arrangement:
    groups = episodes(spaces, [forward for forward in passes if forward.calls])
    outlines = [_outline(layers_of(group)) for group in groups]
    kept = [group for group, outline in zip(groups, outlines, strict=True) if outline == outlines[0]]
    given = zip(kept, _masks(mask, kept), for_each_pass("batch", batch, len(kept), 1), strict=True)
    layouts = [lay_out(spaces, *each) for each in given]
    layouts = [each for each in layouts if _shape(each) == _shape(layouts[0])]
    left_out = dict(layouts[0].left_out)
    if len(layouts) < len(groups):
        left_out[f"{len(groups) - len(layouts)} of {len(groups)} passes"] = reasons.OTHER_LAYERS
    warnings = gaps_in(layouts[0].layers)
    if any(map(_shares_a_cache, layouts)):
        warnings.append(reasons.SHARED_CACHE)
    return Arrangement(layouts, left_out, warnings)


def _outline(layers: Sequence[RecordedLayer]) -> list[tuple[str, int, bool]]:
    return [(layer.name, layer.heads, layer.is_cross) for layer in layers]


def _shape(layout: Layout) -> tuple[Any, ...]:
    return _outline(layout.layers), [layout.sequence_of(layer) for layer in layout.layers]


def _masks(mask: Any, groups: Sequence[Sequence[Pass]]) -> list[Any]:
    """One mask may also hold the lines of all passes, one below the other."""
    masks = for_each_pass("attention_mask", mask, len(groups), 2)
    firsts = [group[0].calls[0].attention.nodes for group in groups]
    lines = [len(nodes.keys) for nodes in firsts if isinstance(nodes, Lines)]
    if len(groups) > 1 and masks[0] is not None and masks[0] is masks[1] and len(masks[0]) == sum(lines):
        return np.split(as_array(mask), np.cumsum(lines)[:-1])
    return masks


def _shares_a_cache(layout: Layout) -> bool:
    last = layout.passes[-1].calls[0].attention.nodes
    if len(layout.passes) == 1 or not isinstance(last, Lines):
        return False
    return len(np.unique(layout.samples[layout.numbers(last.queries).max(axis=1)])) < len(last.queries)


def assemble(
    spaces: Spaces,
    spool: Spool,
    arrangement: Arrangement,
    model: nn.Module,
    tokenizer: Any,
    given: Annotations,
) -> Record:
    layouts = arrangement.layouts
    starts = np.cumsum([0, *(len(layout.ids) for layout in layouts)])
    cutters = [Cutter(layout, start, spool) for layout, start in zip(layouts, starts, strict=False)]
    graph, names = input_graph(spaces, layouts, model, tokenizer, given), sequence_names(spaces, layouts[0])
    layers = []
    for number, first in enumerate(layouts[0].layers):
        calls = [(cutter, layout.layers[number]) for cutter, layout in zip(cutters, layouts, strict=True)]
        sequence = names[layouts[0].sequence_of(first)] if len(names) > 1 and not first.is_cross else None
        heads, prior = layer_matrices(calls, graph.sample_bounds)
        layers.append(Layer(first.name, heads, prior, first.stack, sequence, first.is_cross))
    provenance = {
        "model": str(transformers.name_of(model) or type(model).__name__),
        "left_out": arrangement.left_out,
        "versions": {name: version(name) for name in ("attngraph", "torch", *pyg.distributions())},
    }
    if (passing := _message_passing(model, layouts[0])) is not None:
        provenance["message_passing"] = passing
    if arrangement.warnings:
        provenance["warnings"] = arrangement.warnings
    return Record(graph, layers, provenance)


def _message_passing(model: nn.Module, layout: Layout) -> list[str] | None:
    """The modules that pass messages with no attention, as the local half of GPS does. None if unknown."""
    attending = {call.name for forward in layout.passes for call in forward.calls}
    passing = [
        name
        for name, module in model.named_modules()
        if name and pyg.passes_messages(module)
        if not any(f"{caller}.".startswith(f"{name}.") for caller in attending)
    ]
    passing += [name for forward in layout.passes for name in forward.messages.senders(attending)]
    is_known = passing or all(forward.messages.is_complete for forward in layout.passes)
    return list(dict.fromkeys(passing)) if is_known else None
