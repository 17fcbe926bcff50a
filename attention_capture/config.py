"""Everything, besides the data, that decides the result of a training."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from attngraph_store.errors import UsageError, require_choice
from attngraph_store.input_graph import DIRECTIONS

VARIANTS = ("sc", "sl", "dlb", "dl", "sat")


@dataclass(frozen=True, kw_only=True)
class Config:
    """One model and one seed. The defaults are the recipe of the Attention Graphs paper."""

    variant: str
    layers: int = 1
    heads: int = 1
    seed: int = 0
    epochs: int = 99
    direction: str = "out"
    width: int = 128
    dropout: float = 0.5
    learning_rate: float = 0.001

    def __post_init__(self) -> None:
        require_choice("variant", self.variant, VARIANTS)
        require_choice("direction", self.direction, DIRECTIONS)
        for name, least in (("layers", 1), ("heads", 1), ("width", 1), ("epochs", 0), ("seed", 0)):
            if getattr(self, name) < least:
                raise UsageError(f"{name} must be at least {least}, not {getattr(self, name)}")
        if self.variant == "sc" and self.heads != 1:
            raise UsageError(f"sc has constant weights and so one head, not {self.heads}")
        if self.width % self.heads:
            raise UsageError(f"{self.heads} heads do not divide the width {self.width}: change one of them")
        if not 0 <= self.dropout < 1:
            raise UsageError(f"dropout must be at least 0 and below 1, not {self.dropout}")
        if not 0 < self.learning_rate < float("inf"):
            raise UsageError(f"the learning rate must be above 0, not {self.learning_rate}")

    def file_name(self, dataset: str) -> str:
        return f"{dataset}-{self.variant}-{self.layers}L{self.heads}H-seed{self.seed}.h5"


def grid(
    variants: Iterable[str] = VARIANTS,
    *,
    layers: Iterable[int] = (1,),
    heads: Iterable[int] = (1,),
    seeds: int = 1,
    **options: Any,
) -> list[Config]:
    """Every combination, with seeds 0 to `seeds` - 1. SC runs with one head whatever `heads` says.

    Seeds vary slowest, so a sweep that is stopped early still covers every configuration.
    """
    if seeds < 1:
        raise UsageError(f"seeds must be at least 1, not {seeds}")
    configs = (
        Config(variant=variant, layers=depth, heads=1 if variant == "sc" else count, seed=seed, **options)
        for seed, variant, depth, count in product(range(seeds), variants, layers, heads)
    )
    return list(dict.fromkeys(configs))


def paper_grid(
    variants: Iterable[str] = ("sc", "sl", "dlb", "dl"),
    *,
    layers: Iterable[int] = (1, 2),
    heads: Iterable[int] = (1, 2),
    seeds: int = 10,
) -> list[Config]:
    """The paper's configurations for one dataset. Its SC gathers along incoming edges, unlike its others."""
    configs = grid(variants, layers=layers, heads=heads, seeds=seeds)
    return [replace(config, direction="in") if config.variant == "sc" else config for config in configs]
