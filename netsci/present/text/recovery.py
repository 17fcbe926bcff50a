"""The result of `head_recovery`, for people."""

from attngraph_store.support.text import counted

from ...formats.numbers import number
from ...formats.page import Page
from ...formats.tables import records_of, render_table
from ...layers.recovery import SCORES, HeadRecovery
from ...measuring.cells import PRIOR, with_interval

_MOST_HEADS = 10


def render_recovery(found: HeadRecovery, form: str) -> str:
    if form in ("csv", "json"):
        whole_run = {name: value for name, value in vars(found).items() if name not in ("heads", "best")}
        is_best = found.heads[["layer", "head"]].eq(list(found.best)).all(axis=1)
        return render_table(found.heads.assign(best=is_best, **whole_run), form)
    ranked = found.heads.sort_values(found.score, ascending=False, kind="stable")
    rows = []
    for record in records_of(ranked.head(_MOST_HEADS)):
        rows.append([str(record["layer"]), str(record["head"])])
        for name in SCORES:
            rows[-1] += [with_interval(record, name), number(record[f"{name}_prior"])]
    layer, head = found.best
    above = [f"Best by {found.score} on {counted(found.samples, 'sample')}: layer {layer}, head {head}."]
    if found.samples > 1:
        ends = f"[{number(found.held_out_low)}, {number(found.held_out_high)}]"
        above.append(
            f"On samples that did not pick it, the best head scores {number(found.held_out)} {ends}, and its "
            f"prior {number(found.held_out_prior)}."
        )
    else:
        above.append("Its score flatters it: with one sample, none is left to test the choice on.")
    below = [f"Random pairs would have an F1 of {number(found.chance)}.", PRIOR]
    if found.samples > 1:
        below.append("Brackets hold a 95% interval over the samples.")
    if len(ranked) > _MOST_HEADS:
        below.append(f"These are the best {_MOST_HEADS} of {len(ranked)} heads. CSV and JSON have all.")
    headings = ["layer", "head", *(heading for name in SCORES for heading in (name, "prior"))]
    return Page(headings, rows, above, below).render(form)
