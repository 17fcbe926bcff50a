"""Where a recorded model's nodes enter it: in a tensor that it is given, or the output of an embedding."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch_geometric.data import Data, HeteroData

from attngraph_store.support.errors import UsageError

_FEATURES = ("x", "x_dict", "inputs_embeds")


@dataclass(frozen=True)
class Entry:
    """A tensor with a node in each row. `nodes` has its shape but for the last axis, and -1 for padding.

    It is what the `call`-th call of `module` gives, or else the argument `tensor`.
    """

    nodes: Tensor
    module: nn.Module | None = None
    call: int = 0
    tensor: Tensor | None = None
    name: str = ""


def candidate_modules(model: nn.Module, embedding: nn.Module | None) -> list[nn.Module]:
    if embedding is not None:
        return [embedding]
    tables = [module for module in model.modules() if isinstance(module, nn.Embedding)]
    return list(dict.fromkeys([*_declared(model), *_around_declared(model), *tables]))


def chosen_entries(
    model: nn.Module, embedding: nn.Module | None, of_modules: list[Entry], of_arguments: list[Entry]
) -> list[Entry]:
    """The lists hold the calls of `candidate_modules` and the arguments whose rows are nodes, in order."""
    if embedding is not None:
        if not of_modules:
            raise UsageError("the embedding was not called, or its output has no row for each node")
        return of_modules
    declared = [entry for entry in of_modules if entry.module in _declared(model)]
    around = [entry for entry in of_modules if entry.module in _around_declared(model)]
    if declared and _count(around) > _count(declared):  # as in a ViT, which adds [CLS] to the patches
        declared = around
    features = [entry for entry in of_arguments if entry.name in _FEATURES]
    first_argument = [entry for entry in of_arguments if entry.name == "0"]
    first_table = [entry for entry in of_modules if entry.module is of_modules[0].module]
    for entries in (declared, features, first_argument, first_table, of_arguments[:1]):
        if entries:
            return entries
    raise UsageError(
        "this model has no input embeddings or node features to take influence by: pass embedding=, "
        "a module whose output has a row for each node"
    )


def _count(entries: list[Entry]) -> int:
    return sum(int((entry.nodes >= 0).sum()) for entry in entries)


def _declared(model: nn.Module) -> list[nn.Module]:
    """Hugging Face's input embeddings, with those that share their weights, or timm's patch embedding."""
    for module in model.modules():
        if hasattr(module, "get_input_embeddings"):
            try:
                declared = module.get_input_embeddings()  # type: ignore[operator]
            except NotImplementedError:
                continue
            weight = getattr(declared, "weight", None)
            return [
                other
                for other in model.modules()
                if other is declared or (isinstance(other, nn.Embedding) and other.weight is weight)
            ]
    return [module for name, module in model.named_modules() if name.rpartition(".")[2] == "patch_embed"]


def _around_declared(model: nn.Module) -> list[nn.Module]:
    declared = _declared(model)
    return [
        module
        for module in model.modules()
        if type(module).__name__.endswith("Embeddings")
        and any(part in declared for part in module.children())
    ]


def named_tensors(value: Any, name: str) -> Iterator[tuple[str, Tensor]]:
    """The tensors within an argument. Those of a PyG graph go by their attribute."""
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, Data | HeteroData):
        for store in value.stores:
            for attribute, item in store.items():
                yield from named_tensors(item, attribute)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from named_tensors(item, key if key in _FEATURES else name)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from named_tensors(item, name)


def with_tensors(value: Any, swap: Callable[[Tensor], Tensor]) -> Any:
    """A copy of an argument with its tensors swapped. The model may write into the copy."""
    if isinstance(value, Tensor):
        return swap(value)
    if isinstance(value, Data | HeteroData):
        return copy.copy(value).apply(swap)
    if isinstance(value, Mapping):
        swapped = copy.copy(value)
        for key, item in value.items():
            swapped[key] = with_tensors(item, swap)  # type: ignore[index]
        return swapped
    if type(value) in (list, tuple):
        return type(value)(with_tensors(item, swap) for item in value)
    return value
