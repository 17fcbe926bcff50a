"""Measures over the epochs of training."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from attngraph_store.support.errors import UndefinedError, UsageError
from attngraph_store.support.text import printable

from ...runs.identity import model_name, settings_among
from ...runs.study import NO_SEED
from .panel import PALETTE

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FAMILIES = ("patterns", "centrality", "recovery", "communities")

_MEASURES = ["test_score", "self_loop_mass", "local_share", "uniform_distance"]
_MEASURES += ["reference_nodes", "reference_share", "recovery_f1", "modularity"]
_MODEL = ["name", "dataset", "variant", "model", "layers", "heads", "direction"]


def plot_dynamics(table: pd.DataFrame) -> "Figure":
    """Measures over the epochs of training.

    Args:
        table: From `metrics(runs, by="config")`, on runs that were saved at several epochs.

    Returns:
        A matplotlib figure with a line for each model: its mean, its spread and its prior.
    """
    from matplotlib.figure import Figure

    if not isinstance(table, pd.DataFrame):
        raise UsageError(f'plot_dynamics takes metrics(runs, by="config"), not a {type(table).__name__}')
    # Where a model has a name, its `model` may be the folder of each checkpoint.
    table = table.assign(model=table["model"].where(table["name"].isna())).dropna(subset="epoch")
    groups = table.groupby([*_MODEL, *settings_among(table)], dropna=False, sort=False)
    models = [rows.sort_values("epoch") for _, rows in groups]
    models = [rows for rows in models if rows.epoch.nunique() > 1]
    if not models:
        raise UndefinedError(
            "no model was saved at several epochs: capture does that with `at_epochs=`, "
            "and your own runs must state their `name=` and `epoch=`"
        )
    if any(rows.epoch.duplicated().any() for rows in models):
        raise UndefinedError(
            f'a model has several rows for one epoch: the table must be by="config"; {NO_SEED}'
        )
    names = [name for name in _MEASURES if name in table and table[name].notna().any()]
    figure = Figure((12, 0.8 + 2.6 * -(-len(names) // 4)), 150, layout="constrained")
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(-(-len(names) // 4), 4, place)
        for number, rows in enumerate(models):
            colour, marker = PALETTE[number % len(PALETTE)], "osD^v"[number // len(PALETTE) % 5]
            epochs, mean = rows.epoch.to_numpy(float), rows[name].to_numpy(float)
            axes.plot(epochs, mean, color=colour, marker=marker, markersize=3.5, label=_label(rows, models))
            if f"{name}_std" in rows:
                spread = rows[f"{name}_std"].to_numpy(float)
                axes.fill_between(
                    epochs, (mean - spread).clip(0), mean + spread, color=colour, alpha=0.15, lw=0
                )
            if f"{name}_prior" in rows:
                axes.plot(epochs, rows[f"{name}_prior"].to_numpy(float), "--", color=colour, lw=0.9)
        axes.set(xlabel="epoch", ylabel=f"test {table.metric.iloc[0]}" if name == "test_score" else name)
    figure.suptitle(
        f"The {table['aggregate'].iloc[0]} of the layers over training: "
        "the mean of the seeds, their standard deviation, and the prior (dashed)"
    )
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    return figure


def _label(rows: pd.DataFrame, models: list[pd.DataFrame]) -> str:
    def labels(rows: pd.DataFrame) -> dict[str, Any]:
        return {str(name): None if pd.isna(value) else value for name, value in rows.iloc[0].items()}

    first = labels(rows)
    kin = pd.concat([other for other in models if model_name(labels(other)) == model_name(first)])
    differing = [name for name in ("direction", *settings_among(first)) if kin[name].nunique() > 1]
    options = [f"{name}={first[name]}" for name in differing if first[name] is not None]
    words = filter(
        None, [first["dataset"], model_name(first), f"{first['layers']}L{first['heads']}H", *options]
    )
    return printable(" ".join(words)).replace("$", r"\$")
