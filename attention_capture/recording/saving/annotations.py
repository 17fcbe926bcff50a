"""What the user says about the recorded nodes and samples, in all the shapes that `save` takes."""

from collections.abc import Collection, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from attngraph_store.support.arrays import as_array
from attngraph_store.support.errors import UsageError


@dataclass(frozen=True)
class Annotations:
    """The options of `Recording.save`."""

    edge_index: Any = None
    node_names: Any = None
    labels: Any = None
    direction: str | None = None
    node_data: Mapping[str, Any] | None = None
    sample_data: Mapping[str, Any] | None = None
    extra_tokens: Any = None

    def without(self, omitted: Collection[int], given: int) -> "Annotations":
        """Values that were listed for all `given` samples lose those of the `omitted` ones."""

        def kept(values: Any) -> Any:
            if isinstance(values, Mapping):
                return {name: kept(each) for name, each in values.items()}
            return without_samples(values, omitted, given)

        names = "node_names", "labels", "node_data", "sample_data", "extra_tokens"
        return replace(self, **{name: kept(getattr(self, name)) for name in names})


@dataclass(frozen=True)
class Nodes:
    """Some nodes that a list of values may be meant for: their `numbers` in the run, sample after sample.

    `padded` has, for each sample, the length of its padded line and its nodes' places in it, if that is
    known.
    """

    numbers: np.ndarray
    sizes: list[int]
    padded: list[tuple[int, np.ndarray]] | None = None


def without_samples(values: Any, omitted: Collection[int], given: int) -> Any:
    if not omitted or not isinstance(values, Sized) or len(values) != given:
        return values
    return [item for number, item in enumerate(values) if number not in omitted]  # type: ignore[arg-type,var-annotated]


def for_each_pass(name: str, value: Any, passes: int, axes: int) -> list[Any]:
    """One array of this many axes serves every pass, and a list of them gives each its own."""
    if value is None:
        return [None] * passes
    if isinstance(value, list | tuple) and value and as_array(value[0]).ndim == axes:
        if len(value) != passes:
            raise UsageError(f"{name} lists {len(value)} arrays, and {passes} forward passes were recorded")
        return [as_array(item) for item in value]
    return [as_array(value)] * passes


def for_each_node(name: str, values: Any, choices: Sequence[Nodes]) -> tuple[np.ndarray, list[Any]]:
    """The numbers of the first choice of nodes that the values fit, and a value for each."""
    try:
        items = [_listed(item) for item in (values.tolist() if hasattr(values, "tolist") else values)]
    except TypeError:
        items = []
    for nodes in choices:
        if (flat := _fitted(items, nodes)) is not None:
            return nodes.numbers, flat
    raise UsageError(
        f"{name} needs a value for each of the {len(choices[0].numbers)} nodes, or a list for each of the "
        f"{len(choices[0].sizes)} samples, with or without its padding"
    )


def _listed(item: Any) -> Any:
    return item.tolist() if hasattr(item, "tolist") else item


def _fitted(items: list[Any], nodes: Nodes) -> list[Any] | None:
    if not any(isinstance(item, list | tuple | range) for item in items):
        if len(items) == len(nodes.numbers):
            return items
        items = [items] * len(nodes.sizes)
    if len(items) != len(nodes.sizes):
        return None
    flat: list[Any] = []
    for sample, (item, size) in enumerate(zip(items, nodes.sizes, strict=True)):
        row = np.array([*map(_listed, item)] if isinstance(item, list | tuple) else item, dtype=object)
        if row.shape == (size,):
            flat += map(_listed, row)
        elif nodes.padded is not None and row.shape == (nodes.padded[sample][0],):
            flat += map(_listed, row[nodes.padded[sample][1]])
        else:
            return None
    return flat


def for_each_sample(name: str, values: Any, samples: int) -> list[Any]:
    """From a value for each sample, or a list of them for each pass."""
    items = _listed(values)
    flat: list[Any] = []
    for item in map(_listed, items if isinstance(items, list | tuple | range) else [items]):
        flat += item if isinstance(item, list | tuple) else [item]
    flat = [item[0] if isinstance(item, list) and len(item) == 1 else item for item in flat]
    if len(flat) != samples or any(isinstance(item, list) for item in flat):
        raise UsageError(f"{name} needs one value for each of the {samples} samples, and has {len(flat)}")
    return flat
