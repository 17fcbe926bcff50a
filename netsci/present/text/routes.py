"""The table of `routes`, for people."""

from collections.abc import Sequence

import pandas as pd

from ...formats.numbers import number
from ...formats.page import Page
from ...formats.tables import TableRow, records_of, render_table


def render_routes(table: pd.DataFrame, form: str, aggregate: str) -> str:
    if form in ("csv", "json"):
        return render_table(table, form)
    records = records_of(table)
    if not records:
        return "No route leads from the key to the query.\n"
    if aggregate == "effect":
        mattering = [record for record in records if number(record["weight"]) != "0"]
        return _of_effects(mattering).render(form) if mattering else "No route between them has an effect.\n"
    rows = [[number(record["share"]), number(record["share_prior"]), _stops(record)] for record in records]
    first = records[0]
    entry = first["weight"] / first["share"]
    above = [
        f"How {_node(first, -1)} reaches {_node(first, 0)}, through the layers of the {aggregate} aggregate."
    ]
    held = f"These routes hold {table['share'].sum():.1%} of all routes' weight, which is {number(entry)}"
    if first["share_prior"]:
        held += f" (prior: {number(first['weight_prior'] / first['share_prior'])})"
    below = [
        f"{held}.",
        "-3.10-> is a step mostly by head 10 of layer 3. Steps in the residual stream are not shown.",
        "prior: the same route's share if the mask and bias alone gave the attention.",
    ]
    if tied := int(table["tied"].sum()):
        last = "route is" if tied == 1 else f"{tied} routes are"
        below.insert(1, f"The last {last} drawn at random from more of the same weight.")
    return Page(["share", "prior", "route, from the query down to the key"], rows, above, below).render(form)


def _of_effects(records: Sequence[TableRow]) -> Page:
    def signed(effects: list[float]) -> str:
        return " ".join(f"{'+' * (effect > 0)}{number(effect)}" for effect in effects)

    rows = [[number(each["weight"]), each["sign"], _stops(each), signed(each["effects"])] for each in records]
    above = [f"How {_node(records[0], -1)} reaches {_node(records[0], 0)}, along the largest effects."]
    below = [
        "-3.10-> is an edge of head 10 in layer 3. Each effect is on the score, so they do not multiply.",
        "weight: that of the steps in series, which is at most the weakest one's size.",
    ]
    return Page(["weight", "sign", "route, from the query down to the key", "effects"], rows, above, below)


def _node(record: TableRow, place: int) -> str:
    index, name = record["nodes"][place], record["names"][place]
    return name if name == str(index) else f"{name} ({index})"


def _stops(record: TableRow) -> str:
    text = _node(record, 0)
    for place, (layer, head) in enumerate(zip(record["layers"], record["heads"], strict=True)):
        if head != "residual":
            text += f" -{layer}.{head}-> {_node(record, place + 1)}"
    return text
