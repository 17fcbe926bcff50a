"""The trials of the calibration, one for each p, interval and worded finding.

A trial takes a kind of noise, a generator, and whether to plant the effect. It says of each statistic that it
tries whether that raised the alarm, or for an interval whether it held the truth.
"""

from contextlib import suppress
from functools import cache, partial, reduce
from operator import add

import numpy as np
from scipy import special

import netsci
from netsci.core.sampled import Sampled
from netsci.core.shortcuts import read_through
from netsci.findings.measures import recovery_verdict
from netsci.formats.tables import records_of
from netsci.layers import luck
from netsci.layers.aims import roles_off_sinks
from netsci.layers.onsets import DATES
from netsci.measures import columns_of, favour
from netsci.measures.by_row import ByRow
from netsci.measures.confidence import interval_of_mean
from netsci.measures.nulls import draws_of
from netsci.statistics.by_sample import Pair, distance_by_sample
from netsci.statistics.contrast import group_tests, strata_of
from netsci.statistics.distance import distances
from netsci.statistics.significance import LEVEL, changes_between, differences, distance_p, mean_changes

from .noise import (
    KINDS,
    SIZE,
    cliques,
    club,
    groups,
    key,
    noise,
    ring,
    run_of,
    run_of_samples,
    sinks,
    together,
)

TRIALS, POOL = 400, 2000
_FAMILIES = ("self_loops", "centrality", "communities", "spectra", "patterns", "collapse", "positions")
NULL_SETTINGS = {  # the null, and the numbers of layers
    "rows": ("rows", [1, 2]),
    "strengths, one layer": ("strengths", [1]),
    "strengths, a product": ("strengths", [2]),
}
TESTED = [column for column in columns_of(["nulls", "structure"]) if column.shown != "never"]
_OF_CLUB = ("assortativity", "rich_club", "max_core")
PLANTED = {
    cliques: [column for column in TESTED if column.name not in _OF_CLUB],
    club: [column for column in TESTED if column.name in _OF_CLUB],
}


@cache
def null_tests(kind, setting, effect, number):
    """The `Draws` of each measure on one graph.

    Under the null of strengths, noise has sinks. Its labels follow the mask, and so do its communities.
    """
    rng, (null, layers) = np.random.default_rng([KINDS.index(kind), number]), NULL_SETTINGS[setting]
    logits = (effect(rng) if effect else 0) + (null == "strengths") * sinks(rng)
    weights = [noise(kind, rng, logits) for _ in range(rng.choice(layers))]
    graph = run_of(kind, weights, labels=groups() if effect else np.arange(SIZE) * 3 // SIZE).graph()
    columns = PLANTED[effect] if effect else TESTED

    def measure(drawn):
        values = np.full(len(columns), np.nan)
        for place, column in enumerate(columns):
            with suppress(netsci.UndefinedError):
                values[place] = column.measure(drawn)
        return values

    observed = measure(graph)
    found = draws_of(graph, columns, observed, measure, permutations=19, null=null, seed=number)
    return [None if np.isnan(value) else draws for value, draws in zip(observed, found, strict=True)]


def nulls(kind, rng, planted, setting):
    """The graph is known by the trial's number, so that `null_of_mean` can use it again."""
    number, effects = rng.bit_generator.seed_seq.entropy[-1], PLANTED if planted else [None]
    tests = [draws for effect in effects for draws in null_tests(kind, setting, effect, number)]
    return {f"`_p`, {setting}": [np.nan if each is None else each.test(0).p <= LEVEL for each in tests]}


def null_of_mean(kind, rng, planted):
    found, numbers = {}, rng.choice(TRIALS, 30, replace=False)
    for setting in NULL_SETTINGS:
        by_measure = zip(*(null_tests(kind, setting, None, number) for number in numbers), strict=True)
        known = [[draws for draws in each if draws is not None] for each in by_measure]
        alarms = [reduce(add, each).test(0).p <= LEVEL if each else np.nan for each in known]
        found[f"`_p`, {setting}, mean of 30 samples"] = alarms
    return found


def layer_findings(kind, rng, planted):
    """An alarm is a finding in any of five layers."""
    motif = np.isin(np.arange(SIZE), [9, 12, 15, 18])
    effects = {
        "reference nodes": 5 * key(),
        "communities": 4 * together(),
        "attention to the motif": 3 * motif,
        "attention to self": 5 * np.eye(SIZE),
        "local attention": 5 * ring(SIZE, 1) * (1 - np.eye(SIZE)),
    }
    if kind == "sparse":  # its prior is local already
        del effects["local attention"]
    layers = [noise(kind, rng, planted * effect) for effect in effects.values()]
    found = netsci.layer_profile(run_of(kind, layers, node_data={"motif": motif}), aggregate="mean").findings
    return {
        f"finding: {name}": layer in found.get(name, ()) if planted else name in found
        for layer, name in enumerate(effects)
    }


def words(kind, rng, planted):
    """Two tokens come twice, which gives luck its best chance at a role."""
    tokens = np.r_[: SIZE - 2, 1, 3]

    def row(effect, family):
        run = run_of(kind, [noise(kind, rng, planted * effect)], node_data={"token_id": tokens})
        return records_of(netsci.metrics(run, only=family))[0]

    role = row(5 * np.eye(SIZE, k=-1), "positions")["role"]
    pattern = row(5 * np.eye(SIZE), "patterns")
    found = {
        "`role`": role == "previous token" if planted else role != "none",
        "`pattern`": pattern["pattern"] not in ("uniform", "mixed", pattern["pattern_prior"]),
    }
    if kind != "sparse":  # its prior has F1 = 1
        found["page: F1 more than the prior's"] = (
            recovery_verdict(row(3 * ring(SIZE, 1), "recovery")) == "more than"
        )
    return found


def lifetimes(kind, rng, planted):
    """The tests behind the sentences of `layers`, and the page's on reference nodes."""
    run = run_of(kind, [noise(kind, rng, planted * effect) for effect in (5 * key(), 4 * together())])
    tests = {"a community lasts": luck.has_communities, "a node draws far more": favour.has_favoured_key}
    return {
        f"sentence: {name}": luck.holds_in_any_layer(test, run, [0], [0, 1]) for name, test in tests.items()
    }


@cache
def pool(kind, planted, sizes=(16,)):
    """Measured samples to draw groups from: values and priors as (samples, measures), and strata."""
    rng, lengths = np.random.default_rng([0, planted]), np.resize(sizes, POOL)
    run = run_of_samples(kind, [noise(kind, rng, 4 * planted * key(n), n, [1]) for n in lengths])
    table = netsci.metrics(run, by="sample", only=_FAMILIES)
    names = [
        c.name
        for c in columns_of(_FAMILIES)
        if not c.identifies and c.baseline and table[c.name].notna().any()
    ]
    own, priors = (
        table[[name + end for name in names]].to_numpy(float, na_value=np.nan) for end in ("", "_prior")
    )
    return own, priors, strata_of(run, np.arange(POOL))


def contrasts(kind, rng, planted, small):
    """An alarm is an adjusted p of any measure."""
    is_second, chosen = np.arange(200) < small, rng.choice(POOL, 200, replace=False)
    own, priors, strata = (part[chosen] for part in pool(kind, False))
    own[is_second] = pool(kind, planted)[0][chosen[is_second]]
    table, which = group_tests(own, priors, is_second, strata), f"{small} and {200 - small} samples"
    found = {f"`contrast`: `{p}`, {which}": table[p].min() <= LEVEL for p in ("p_adjusted", "p_beyond_prior")}
    return found if planted else found | _holds(f"`contrast`, {which}", table["low"], 0, table["high"])


def lengths(kind, rng, planted):
    """The longer a sample, the likelier it is in the second group."""
    sizes, chosen = tuple(range(8, 25)), rng.choice(POOL, 100, replace=False)
    is_second = rng.random(100) < special.expit((np.resize(sizes, POOL)[chosen] - 16) / 2)
    own, priors, strata = (part[chosen] for part in pool(kind, False, sizes))
    own[is_second] = pool(kind, planted, sizes)[0][chosen[is_second]]
    p = group_tests(own, priors, is_second, strata)["p_beyond_prior"].min()
    return {"`contrast`: `p_beyond_prior`, unlike lengths": p <= LEVEL}


def seeds(kind, rng, planted, counts, paired):
    is_second, chosen = np.repeat([False, True], counts), rng.choice(POOL, sum(counts), replace=False)
    values = np.where(is_second[:, None], pool(kind, planted)[0][chosen], pool(kind, False)[0][chosen])
    table = differences(values, is_second, paired=paired)
    which = f"{counts[0]} paired seeds" if paired else f"{counts[0]} and {counts[1]} seeds"
    apart = distances([noise(kind, rng, 4 * planted * side * key()) for side in is_second])
    np.fill_diagonal(apart, np.nan)
    found = {
        f"`compare`: `p_adjusted`, {which}": table["p_adjusted"].min() <= LEVEL,
        f"`compare`: the graphs' `p`, {which}": distance_p(apart, counts[0], paired=paired) <= LEVEL,
    }
    if planted or paired:
        return found
    return found | _holds(f"`compare`, {which}", table["low"], 0, table["high"])


def paired_intervals(kind, rng, planted):
    """These are quick, so they get many trials. With few, the worst of 20 measures is mostly bad luck."""
    first, second = pool(kind, planted)[0][rng.choice(POOL, (2, 30), replace=False)]
    table = differences(np.vstack([first[:6], second[:6]]), np.arange(12) >= 6, paired=True)
    found = _holds("`compare`, 6 paired seeds", table["low"], 0, table["high"])
    for count in (6, 30):
        low, high = interval_of_mean(changes_between(first, second)[:count])
        found |= _holds(f"`compare`, {count} paired samples", low, 0, high)
    return found


def checkpoints(kind, rng, planted):
    """Two runs on the same 12 samples."""
    chosen, sides = rng.choice(POOL, (2, 12), replace=False), (False, planted)
    changes = changes_between(*(pool(kind, side)[0][some] for side, some in zip(sides, chosen, strict=True)))
    first, second = (noise(kind, rng, 4 * side * key(16), 16, [12]) for side in sides)
    pairs = [Pair(place, np.arange(16), first[place], second[place]) for place in range(12)]
    _, (low, high), p = distance_by_sample(pairs, changes)
    found = {
        "`compare`: `p_adjusted`, 12 paired samples": mean_changes(changes)["p_adjusted"].min() <= LEVEL,
        "`compare`: the graphs' `p`, 12 paired samples": p <= LEVEL,
    }
    return found if planted else found | _holds("`compare`, distance on 12 samples", low, apart(kind), high)


@cache
def apart(kind):
    """The mean distance between two draws of noise."""
    one, other = noise(kind, np.random.default_rng(0), size=16, count=[2, 20_000])
    return np.abs(one - other).sum(axis=-1).mean() / 2


def off_sinks(kind, rng, planted):
    """Rows that see the first token rest there with nine tenths. Half of the tokens are repeats."""
    weights = noise(kind, rng, 5 * planted * np.eye(SIZE, k=-1))
    weights = np.where(weights[:, :1] > 0, 0.9 * key() + 0.1 * weights, weights)
    run = run_of(kind, [weights], node_data={"token_id": np.arange(SIZE) % (SIZE // 2)})
    [role] = roles_off_sinks(run, [0], [0])["off_sink_role"]
    return {"`off_sink_role`": role == "previous token" if planted else role != "none"}


def dates(kind, rng, planted):
    """Five steps of new noise, which sharpens. An alarm is any date. The effect comes at the fourth."""
    runs = []
    for step in range(5):
        weights = noise(kind, rng, 5 * (planted and step >= 3) * np.eye(SIZE, k=-1)) ** (0.2 + step / 2)
        weights /= weights.sum(axis=1, keepdims=True)
        runs.append(run_of(kind, [weights], node_data={"token_id": np.r_[: SIZE - 2, 1, 3]}, epoch=step))
    table = netsci.onsets(runs)
    if planted:
        return {"`onsets`: any date": table.query("finding == 'previous token'")["appeared"].tolist() == [3]}
    return {"`onsets`: any date": table[list(DATES)].notna().any(axis=None)}


def means(kind, rng, planted):
    """The truth is the mean of the pool."""
    values, found = pool(kind, planted)[0], {}
    for count in (2, 3, 5, 10, 30, 100):
        low, high = interval_of_mean(values[rng.integers(POOL, size=count)])
        found |= _holds(f"mean of {count} samples", low, np.nanmean(values, axis=0), high)
    return found


def best_head(kind, rng, planted):
    """Of eight heads over twelve samples. Random true edges make the F1 of noise that of chance."""
    size, edges = 12, 18
    truths = np.zeros((12, size, size), bool)
    truths[:, ~np.eye(size, dtype=bool)] = [rng.permutation(size * (size - 1)) < edges for _ in truths]
    is_planted = planted * (np.arange(8) == 0)[:, None, None]
    samples = [noise(kind, rng, 3 * is_planted * truth, size, [8]) for truth in truths]
    found = netsci.head_recovery(run_of_samples(kind, samples), list(truths))
    alarm = {"`recover`: the best head beats chance": found.held_out_low > found.chance}
    return (
        alarm
        if planted
        else alarm | _holds("`recover`, held out", found.held_out_low, found.chance, found.held_out_high)
    )


def sampled_rows(kind, rng, planted):
    """A product, of which a few nodes in a thousand attend to themselves alone."""
    size = 400
    weights, alone = noise(kind, rng, size=size), rng.random(size) < 0.003
    weights[alone] = np.eye(size)[alone]
    graph = run_of(kind, [weights, np.eye(size)]).graph()
    columns = columns_of(("self_loops", "centrality", "locality", "patterns", "collapse"))
    measures = [c.measure for c in columns if isinstance(c.measure, ByRow) and c.name != "same_class_share"]
    some = read_through(Sampled, graph)
    low, high = np.transpose([measure.interval(some) for measure in measures])
    return _holds("estimate from 256 rows", low, np.array([measure(graph) for measure in measures]), high)


def _holds(name, low, truth, high):
    """For each measure; NaN where it has no interval."""
    low, high = np.atleast_1d(low, high)
    return {
        f"interval: {name}": np.where(np.isnan(low), np.nan, (low <= truth + 1e-9) & (truth - 1e-9 <= high))
    }


WITH_EFFECT = {
    **{f"null-{place}": partial(nulls, setting=setting) for place, setting in enumerate(NULL_SETTINGS)},
    "findings": layer_findings,
    "words": words,
    "lifetimes": lifetimes,
    **{f"contrast-{small}": partial(contrasts, small=small) for small in (100, 10, 5)},
    "lengths": lengths,
    "seeds-paired": partial(seeds, counts=(6, 6), paired=True),
    "seeds-unequal": partial(seeds, counts=(10, 4), paired=False),
    "checkpoints": checkpoints,
    "best-head": best_head,
    "off-sinks": off_sinks,
    "dates": dates,
}
TRIAL_KINDS = WITH_EFFECT | {
    "means": means,
    "paired-intervals": paired_intervals,
    "rows": sampled_rows,
    "null-mean": null_of_mean,
}
