"""What a run's numbers say, in plain sentences, each beside its baseline."""

from collections.abc import Callable, Iterator

from ...formats.numbers import number
from ...formats.tables import TableRow
from ..captions import knockout_scope, layers_add_references
from ..cells import is_estimated

_CLEAR_F1 = 0.02
_PATTERNS = {
    "uniform": "nearly uniform",
    "self": "mostly paid by nodes to themselves",
    "reference nodes": "mostly paid to a few reference nodes",
    "local": "mostly local",
    "mixed": "of no single pattern",
}


def percent(share: float) -> str:
    """
    >>> [percent(share) for share in (0.5, 0.0123, 0.00037, 1e-9, 0, 0.9991)]
    ['50%', '1.2%', '0.037%', 'under 0.001%', '0%', '99.9%']
    """
    if 0 < share < 1e-5:
        return "under 0.001%"
    return f"{share:.1%}" if 0.995 <= share < 0.9995 else f"{float(f'{100 * share:.2g}'):g}%"


def _reference_nodes(record: TableRow) -> str:
    count = f"{record['reference_nodes']:.3g}"
    if record["samples"] > 1:
        subject = f"On average, {float(count):.1f} nodes a graph draw"
    else:
        subject = {"0": "No node draws", "1": "One node draws"}.get(count, f"{count} nodes draw")
    sentence = f"{subject} far more attention than under the prior"
    names = record["reference_node_names"]
    return f"{sentence}: {names.removesuffix(', ...')}" if names else sentence


def findings(record: TableRow) -> Iterator[str]:
    def has(*names: str) -> bool:
        return all(record.get(name) is not None for name in names)

    def beside(name: str) -> bool:
        return has(name, f"{name}_prior")

    def share(name: str) -> str:
        return f"about {percent(record[name])}" if is_estimated(record, name) else percent(record[name])

    def value(name: str) -> str:
        return number(round(record[name], 3))

    def both(name: str, shown: Callable[[str], str] = value) -> str:
        return f"{shown(name)} (prior: {shown(f'{name}_prior')})"

    if beside("pattern"):
        own, prior = (_PATTERNS[record[name]] for name in ("pattern", "pattern_prior"))
        subject = "In most graphs, attention" if record["samples"] > 1 else "Attention"
        yield f"{subject} is {own}. " + ("So is the prior." if own == prior else f"The prior is {prior}.")
    if beside("motif_share"):
        yield (
            f"The motif gets {share('motif_share')} of the readout's attention. It has "
            f"{share('motif_node_share')} of the nodes, and the prior gives it {share('motif_share_prior')}."
        )
    if beside("self_loop_mass"):
        yield f"A node pays itself {both('self_loop_mass', share)} of its attention."
    if beside("local_share"):
        yield f"Its neighbors and itself together get {both('local_share', share)}."
    if has("reference_nodes") and beside("top10_share"):
        yield f"{_reference_nodes(record)}. The top ten get {both('top10_share', share)}."
    if beside("recovery_f1"):
        gain = record["recovery_f1"] - record["recovery_f1_prior"]
        verdict = "about as much as"
        if abs(gain) > _CLEAR_F1:
            verdict = "more than" if gain > 0 else "less than"
        yield (
            f"The heaviest weights match the input edges with F1 {value('recovery_f1')}. That is {verdict} "
            f"the prior alone gives ({value('recovery_f1_prior')}); chance is {value('recovery_chance')}."
        )
    if beside("modularity"):
        labels = ""
        if beside("community_label_nmi"):
            labels = f" and agree with the labels at NMI {both('community_label_nmi')}"
        yield f"Its communities have modularity {both('modularity')}{labels}."
    if has("knockout_references_change"):
        yield (
            f"Masking the reference nodes moves test accuracy by {record['knockout_references_change']:+.3f} "
            f"(as many random nodes: {record['knockout_random_change']:+.3f}).{knockout_scope(record)}"
        )
    if layers_add_references(record):
        yield (
            f"Masking the reference nodes of any layer moves test accuracy by "
            f"{record['knockout_layer_references_change']:+.3f} "
            f"(as many random nodes: {record['knockout_layer_random_change']:+.3f})."
        )
    if has(own := f"influence_distance_{record['aggregate']}"):
        baselines = [
            f"{what}: {share(name)}"
            for baseline, what in (("identity", "each node alone"), ("uniform", "uniform over the mask"))
            if has(name := f"influence_distance_{baseline}")
        ]
        yield (
            f"This graph misplaces {share(own)} of the true influence ({'; '.join(baselines)}). "
            f"Aggregate to trust: {record['trusted_aggregate']}."
        )
    if has("knockout_prior_change"):
        yield (
            f"Replacing attention by its prior moves test accuracy by {record['knockout_prior_change']:+.3f} "
            f"(silencing it altogether: {record['knockout_all_heads_change']:+.3f})."
        )
    elif has("knockout_prior_moved"):
        yield (
            f"Replacing attention by its prior moves the outputs by {share('knockout_prior_moved')} of their "
            f"length (silencing it altogether: {share('knockout_all_heads_moved')})."
        )
    elif record["aggregate"] != "influence":
        yield "These numbers describe the weights. They do not show that the predictions depend on them."
