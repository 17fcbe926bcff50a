"""Where a recorded model's nodes enter it: in a tensor that it is given, or the output of an embedding."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from attngraph_store.support.errors import UsageError

from ..libraries import pyg, timm, transformers

_FEATURES = pyg.FEATURES + transformers.FEATURES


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
    declared = _declared(model)
    return list(dict.fromkeys([*declared, *transformers.modules_around(model, declared), *tables]))


def chosen_entries(
    model: nn.Module, embedding: nn.Module | None, of_modules: list[Entry], of_arguments: list[Entry]
) -> list[Entry]:
    """The lists hold the calls of `candidate_modules` and the arguments whose rows are nodes, in order."""
    if embedding is not None:
        if not of_modules:
            raise UsageError("the embedding was not called, or its output has no row for each node")
        return of_modules
    embeddings = _declared(model)
    declared = [entry for entry in of_modules if entry.module in embeddings]
    around = [each for each in of_modules if each.module in transformers.modules_around(model, embeddings)]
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
    return transformers.input_embeddings(model) or timm.input_embeddings(model)


def named_tensors(value: Any, name: str) -> Iterator[tuple[str, Tensor]]:
    """The tensors within an argument. Those of a graph go by their attribute."""
    for leaf in tree_leaves(value, is_leaf=lambda each: isinstance(each, Mapping)):
        if isinstance(leaf, Tensor):
            yield name, leaf
        elif pyg.is_graph(leaf):
            for attribute, item, _ in pyg.attributes_of(leaf):
                yield from named_tensors(item, attribute)
        elif isinstance(leaf, Mapping):
            for key, item in leaf.items():
                yield from named_tensors(item, key if key in _FEATURES else name)
