"""Everything, besides the data, that decides the result of a training."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from itertools import product
from typing import Any

from attngraph_store.records.input_graph import DIRECTIONS
from attngraph_store.support.errors import UsageError, require_choice

from .seeding import seeded

VARIANTS = ("sc", "sl", "dlb", "dl", "sat")
BASE_GNNS = ("gcn", "sage", "gin", "gine", "pna", "gcne")
SET_OPTIONS = ("readout", "batch_size", "weight_decay", "warmup", "warmup_epochs", "schedule", "edge_width")
# Files name these only where they are set, so that runs saved without them still match their configuration.
LATER_OPTIONS = ("warmup_epochs", "schedule", "edge_width")

_CHOICES = {
    "variant": (*VARIANTS, "gnn"),
    "direction": DIRECTIONS,
    "extractor": ("subtree", "subgraph"),
    "positions": ("none", "rwpe", "laplacian"),
    "readout": ("mean", "sum", "cls"),
    "schedule": ("inverse-sqrt", "cosine"),
}
_LEAST = {
    **dict.fromkeys(("layers", "heads", "width", "position_width", "batch_size", "edge_width"), 1),
    **dict.fromkeys(("epochs", "seed", "k", "warmup", "warmup_epochs", "cosine_epochs", "weight_decay"), 0),
}
_ONE_HEAD = ("sc", "gnn")
_WITHOUT_CLS = ("sc", "sl", "dlb", "gnn")  # they follow edges, by mask or bias, and a [CLS] token has none
_USERS = {"k": ["sat"], "extractor": ["sat"]} | {
    name: ["sat", "gnn"] for name in ("gnn", "positions", "position_width", "edge_width")
}


@dataclass(frozen=True, kw_only=True)
class Config:
    """One model and one seed. The defaults are the recipe of the Attention Graphs paper.

    Args:
        variant: "sc", "sl", "dlb", "dl", "sat", or "gnn" for SAT's base GNN alone.
        layers: The number of layers.
        heads: The number of heads in each. "sc" and "gnn" have one.
        seed: Of the split, the first weights and dropout.
        epochs: Passes over the data. 0 gives the untrained model.
        direction: Which edges lead to a node's neighbors: "out", "in" or "both".
        width: The size of a node's state.
        dropout: The rate, on states and on attention weights.
        learning_rate: For Adam.
        k: The depth of SAT's structure extractor. 0 gives a plain Transformer.
        extractor: SAT's "subtree" or "subgraph".
        gnn: The base GNN of "sat" and "gnn": "gcn", "sage", "gin", "gine", "pna", "gcne" (a GCN with
            edge features), or anything that makes a PyG layer when called as `gnn(width, width)`.
        positions: Their absolute encoding: "none", "rwpe" or "laplacian".
        position_width: Its number of steps or eigenvectors.
        readout: On a set of graphs, how nodes make a graph's prediction: "mean", "sum" or "cls".
        batch_size: On a set, the graphs in a batch.
        weight_decay: On a set, for AdamW.
        warmup: On a set, the steps for which the learning rate rises before it decays.
        warmup_epochs: The same in epochs, in place of `warmup`.
        schedule: How it then decays: "inverse-sqrt", which without a warm-up keeps it constant, or "cosine".
        cosine_epochs: The epoch at which the cosine reaches zero. With 0, the last.
        edge_width: On a set, the size of the embedded edge features.
    """

    variant: str
    layers: int = 1
    heads: int = 1
    seed: int = 0
    epochs: int = 99
    direction: str = "out"
    width: int = 128
    dropout: float = 0.5
    learning_rate: float = 0.001
    k: int = 2
    extractor: str = "subtree"
    gnn: str | Callable[[int, int], Any] = "gcn"
    positions: str = "none"
    position_width: int = 16
    readout: str = "mean"
    batch_size: int = 128
    weight_decay: float = 0.0
    warmup: int = 0
    warmup_epochs: int = 0
    schedule: str = "inverse-sqrt"
    cosine_epochs: int = 0
    edge_width: int = 32

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            require_choice(name, getattr(self, name), choices)
        if not callable(self.gnn):
            require_choice("base GNN", self.gnn, BASE_GNNS)
        for name, least in _LEAST.items():
            if not getattr(self, name) >= least:
                raise UsageError(f"{name} must be at least {least}, not {getattr(self, name)}")
        if self.variant in _ONE_HEAD and self.heads != 1:
            raise UsageError(f"{self.variant} learns no attention and so has one head, not {self.heads}")
        if self.variant in _WITHOUT_CLS and self.readout == "cls":
            raise UsageError(f"{self.variant} follows edges, which [CLS] lacks: use the mean or sum readout")
        if self.width % self.heads:
            raise UsageError(f"{self.heads} heads do not divide the width {self.width}: change one of them")
        if self.warmup and self.warmup_epochs:
            raise UsageError("give the warm-up in steps or in epochs, not both")
        if 0 < self.cosine_epochs < self.epochs:
            raise UsageError(f"the cosine cannot end at epoch {self.cosine_epochs} of {self.epochs}")
        if not 0 <= self.dropout < 1:
            raise UsageError(f"dropout must be at least 0 and below 1, not {self.dropout}")
        if not 0 < self.learning_rate < float("inf"):
            raise UsageError(f"the learning rate must be above 0, not {self.learning_rate}")

    @property
    def encoding(self) -> tuple[str, int]:
        """The kind and width of the absolute encoding that this variant adds to its input."""
        if self.variant in _USERS["positions"]:
            return self.positions, self.position_width
        return ("laplacian", 16) if self.variant == "dl" else ("none", 0)

    def stopped_at(self, epoch: int | None) -> "Config":
        if epoch is not None and not 0 <= epoch <= self.epochs:
            raise UsageError(f"epoch {epoch} is not reached in {self.epochs} epochs: raise `epochs=`")
        if epoch is None:
            return self
        planned = (self.cosine_epochs or self.epochs) if self.schedule == "cosine" else 0
        return replace(self, epochs=epoch, cosine_epochs=planned)

    def in_effect(self) -> dict[str, Any]:
        """The options that this model uses, as plain values."""
        options = {
            field.name: getattr(self, field.name)
            for field in fields(self)
            if self.variant in _USERS.get(field.name, [self.variant])
        }
        if self.variant == "sat" and self.k == 0:
            del options["extractor"], options["gnn"], options["edge_width"]
        options["cosine_epochs"] = self.cosine_epochs or self.epochs
        if self.schedule != "cosine":
            del options["cosine_epochs"]
        if options.get("positions") == "none":
            del options["position_width"]
        if callable(options.get("gnn")):
            with seeded(0):
                layer = options["gnn"](self.width, self.width)
            options |= {"gnn": type(layer).__name__, "gnn_layer": repr(layer)}
        return options

    def file_name(self, dataset: str, recipe: Mapping[str, Any] | None = None) -> str:
        """Choices of architecture show in the name where they differ from the dataset's recipe."""
        [usual] = grid([self.variant], recipe=recipe)
        options = self.in_effect()
        tags = [
            f"k{self.k}" if name == "k" else options[name].lower().replace("none", "nopos")
            for name in ("k", "extractor", "gnn", "positions", "readout")
            if name in options and options[name] != getattr(usual, name)
        ]
        return "-".join([dataset, self.variant, *tags, f"{self.layers}L{self.heads}H", f"seed{self.seed}.h5"])


def grid(
    variants: Iterable[str] = VARIANTS,
    *,
    layers: Iterable[int] | None = None,
    heads: Iterable[int] | None = None,
    seeds: int = 1,
    recipe: Mapping[str, Any] | None = None,
    **options: Any,
) -> list[Config]:
    """Every combination of some variants, sizes and seeds.

    SC and the base GNN alone run with one head. Where a recipe reads out through [CLS], the variants that
    follow edges use the mean.

    Args:
        variants: The models' names.
        layers: Numbers of layers. By default the recipe's, or 1.
        heads: Numbers of heads. By default the recipe's, or 1.
        seeds: How many seeds, counted from 0.
        recipe: Options of `Config` to start from, such as a dataset's `recipe`.
        options: Options of `Config` that override the recipe.

    Returns:
        A `Config` for each. Seeds vary slowest, so a sweep that stops early covers every configuration.
    """
    if seeds < 1:
        raise UsageError(f"seeds must be at least 1, not {seeds}")
    recipe = dict(recipe or {})
    if (dropout := recipe.pop("subgraph_dropout", None)) and options.get("extractor") == "subgraph":
        recipe["dropout"] = dropout
    if "warmup" in options or "warmup_epochs" in options:
        recipe |= {"warmup": 0, "warmup_epochs": 0}
    depths, head_counts = (
        [recipe.get(name, 1)] if given is None else given
        for name, given in (("layers", layers), ("heads", heads))
    )
    configs = []
    for seed, variant, depth, count in product(range(seeds), variants, depths, head_counts):
        chosen = {"variant": variant, "layers": depth, "heads": 1 if variant in _ONE_HEAD else count}
        if variant in _WITHOUT_CLS and recipe.get("readout") == "cls":
            chosen["readout"] = "mean"
        configs.append(Config(**recipe | chosen | options, seed=seed))
    return list(dict.fromkeys(configs))


def paper_grid(
    variants: Iterable[str] = ("sc", "sl", "dlb", "dl"),
    *,
    layers: Iterable[int] = (1, 2),
    heads: Iterable[int] = (1, 2),
    seeds: int = 10,
) -> list[Config]:
    """The paper's configurations for one dataset. Its SC gathers along incoming edges, unlike its others.

    Args:
        variants: The models' names.
        layers: Numbers of layers.
        heads: Numbers of heads.
        seeds: How many seeds, counted from 0.

    Returns:
        A `Config` for each combination.
    """
    configs = grid(variants, layers=layers, heads=heads, seeds=seeds)
    return [replace(config, direction="in") if config.variant == "sc" else config for config in configs]
