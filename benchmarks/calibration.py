"""How often each p, interval and worded finding is wrong on noise, or finds a planted effect."""

import json
import logging
from collections import defaultdict

import numpy as np

from .calibration_trials import PLANTED, TESTED, TRIAL_KINDS, TRIALS, WITH_EFFECT
from .measuring import show
from .noise import KINDS


def rates(name, kind, planted, trials):
    """For each statistic, and each of its measures, the share of trials in which it held."""
    outcomes = defaultdict(list)
    for trial in range(trials):
        for statistic, outcome in TRIAL_KINDS[name](
            kind, np.random.default_rng([KINDS.index(kind), trial]), planted
        ).items():
            outcomes[statistic].append(outcome)
    found = {}
    for statistic, each in outcomes.items():
        table = np.array(each, float).reshape(trials, -1)
        is_often_given = np.count_nonzero(~np.isnan(table), axis=0) >= trials / 2
        given = np.maximum(1, np.count_nonzero(~np.isnan(table), axis=0))
        found[statistic] = np.where(is_often_given, np.nansum(table, axis=0) / given, np.nan).tolist()
    return found


def _cell(statistic, shares):
    mean, worst = np.nanmean(shares), (np.nanmin if statistic.startswith("interval") else np.nanmax)(shares)
    return f"{mean:.1%}" + (f" ({worst:.1%})" if worst != mean else "")


def run(folder, names=tuple(TRIAL_KINDS)):
    """What is finished stays in `folder`, so with --keep a second call goes on from there."""
    logging.disable(logging.WARNING)
    of_noise, of_effect, by_measure = defaultdict(dict), defaultdict(list), defaultdict(list)
    for name in names:
        for kind in KINDS:
            for planted in (False, True) if name in WITH_EFFECT else (False,):
                path = folder / f"calibration-{name}-{kind}-{planted}.json"
                if not path.exists():
                    trials = 10 * TRIALS if name == "means" else TRIALS
                    if planted:
                        trials = TRIALS // len(KINDS) // (4 if name.startswith("null") else 1)
                    path.write_text(json.dumps(rates(name, kind, planted, trials)))
                for statistic, shares in json.loads(path.read_text()).items():
                    if planted:
                        of_effect[statistic].append(shares)
                    else:
                        of_noise[statistic][kind] = _cell(statistic, shares)
                        by_measure[statistic].append(shares)
    cells = {name: [row.get(kind, "-") for kind in KINDS] for name, row in of_noise.items()}
    of_nulls = [[name, *row] for name, row in cells.items() if name.startswith("`_p`")]
    show("False alarms of the nulls: the mean over the measures (and the worst)", ["", *KINDS], of_nulls)
    for title, found, columns in (
        ("The same by measure, over all kinds of noise", by_measure, TESTED),
        ("Effects found", of_effect, [column for each in PLANTED.values() for column in each]),
    ):
        rows = [
            [name, *(f"{share:.1%}" for share in np.nanmean(shares, axis=0))]
            for name, shares in found.items()
            if name.startswith("`_p`")
        ]
        show(title, ["", *(column.name for column in columns)], rows)
    alarms = [
        [name, *cells[name], f"{np.mean(found):.0%}"]
        for name, found in of_effect.items()
        if not name.startswith("`_p`")
    ]
    covered = [[name.removeprefix("interval: "), *row] for name, row in cells.items() if "interval" in name]
    if alarms:
        headings = ["", *KINDS, "effect found"]
        show(f"False alarms at a nominal 5%, in {TRIALS} trials or more", headings, alarms)
        show("Coverage of 95% intervals: the mean over the measures (and the worst)", ["", *KINDS], covered)


def run_nulls(folder):
    run(folder, [name for name in TRIAL_KINDS if name.startswith("null")])
