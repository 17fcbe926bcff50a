"""The result of `persistence`, for people."""

import pandas as pd

from attngraph_store.support.text import counted

from ...formats.numbers import number
from ...formats.page import Page
from ...formats.tables import render_table, wrap_name
from ...layers.persistence import COMMUNITY, REFERENCE, Persistence
from ...measures.confidence import interval_of_mean
from ...measuring.cells import PRIOR

_MEANINGS = {
    "communities": "those of the multilayer partition that this layer has",
    "modularity": "how separate they are in this layer",
    "born": "communities that no earlier layer has",
    "staying": "share of nodes that are in their community of the layer before",
    "reference_nodes": "this layer's own",
    "references_born": "those of them that no earlier layer has",
}
_MOST_NAMED = 10


def render_persistence(found: Persistence, form: str, *, lifetimes: bool = False) -> str:
    if lifetimes or form in ("csv", "json"):
        return render_table(found.lifetimes if lifetimes else found.by_layer, form)
    samples = found.by_layer["sample"].nunique()
    means = found.by_layer.drop(columns="sample").groupby("layer").mean()
    rows = []
    for layer, values in means.iterrows():
        rows.append([str(layer), "", *(_value(values[name]) for name in _MEANINGS)])
        rows.append(["", "prior", *(_value(values.get(f"{name}_prior", "")) for name in _MEANINGS)])
    above = [_communities(found), _references(found, samples)]
    if samples > 1:
        above.insert(0, f"Means over {samples} samples, each followed alone. Brackets hold a 95% interval.")
    below = [*(f"{name + ':':16} {meaning}" for name, meaning in _MEANINGS.items()), PRIOR]
    return Page(["layer", "", *map(wrap_name, _MEANINGS)], rows, above, below).render(form)


def _value(value: float | str) -> str:
    return number(value).removesuffix(".000").removesuffix(".0") if isinstance(value, float) else value


def _mean_life(lives: pd.DataFrame) -> str:
    by_sample = lives.groupby("sample")["layers"].mean().to_numpy()
    if not len(by_sample):
        return "no layer"
    [low], [high] = interval_of_mean(by_sample[:, None])
    interval = "" if pd.isna(low) else f" [{low:.1f}, {high:.1f}]"
    return f"{by_sample.mean():.1f}{interval} layers"


def _communities(found: Persistence) -> str:
    lives = found.lifetimes[found.lifetimes["kind"] == COMMUNITY]
    own, prior = (lives[lives["weights"] == weights] for weights in ("attention", "prior"))
    if own.empty:
        return "There are no communities, as no node attends to another."
    if COMMUNITY not in found.beyond_luck:
        return "No layer was shown to have communities beyond what its prior and luck would give."
    return f"A community lasts {_mean_life(own)} on average, and one of the prior's {_mean_life(prior)}."


def _references(found: Persistence, samples: int) -> str:
    lives = found.lifetimes[found.lifetimes["kind"] == REFERENCE]
    lives = lives.sort_values("layers", ascending=False, kind="stable")
    if lives.empty:
        return "No layer has a reference node."
    if REFERENCE not in found.beyond_luck:
        return "No node was shown to draw more attention than luck could give it."
    text = f"A reference node lasts {_mean_life(lives)} on average."
    if samples > 1:
        return f"{text} {lives['sample'].nunique()} of the samples have one."
    named = [
        f"{life.name} ({counted(life.layers, 'layer')} from layer {life.born})"
        for life in lives.head(_MOST_NAMED).itertuples()
    ]
    which = f"The {_MOST_NAMED} longest of {len(lives)}" if len(lives) > _MOST_NAMED else "They are"
    return f"{text} {which}: {', '.join(named)}."
