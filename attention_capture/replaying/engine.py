"""The one way to run a model with an intervention on its sites, whoever wrote the model."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from torch import nn

from ..recording.adapters import Options
from ..sites import Intervention, offered_to, offering_layers
from .session import Plan, Session


@dataclass(frozen=True)
class _OwnLayers:
    heads: tuple[int, ...]
    unreached: dict[str, str] = field(default_factory=dict)


@contextmanager
def intervening(
    model: nn.Module, intervention: Intervention, plan: Plan | None = None, options: Options | None = None
) -> Iterator[Session | _OwnLayers]:
    """Inside, the model goes on with what `intervention` gives for each of its sites.

    The block gets the number of `heads` in each layer, and the `unreached` modules that mix nodes without a
    site. A traced model is run once more in each call to learn its `plan`, unless that is given.
    """
    if layers := offering_layers(model):
        with offered_to(intervention, model):
            yield _OwnLayers(tuple(layer.heads for layer in layers))
    else:
        session = Session(model, intervention, plan, options or Options())
        with session.watching():
            yield session
