"""What a run's numbers say, in plain sentences, each beside its baseline."""

from collections.abc import Callable, Iterator, Sequence

from scipy import special

from ..formats.numbers import number, percent
from ..formats.tables import TableRow
from ..measuring.cells import cell, is_estimated
from ..measuring.row import MOST_NAMES

_CLEAR_F1, _LUCK = 0.02, 0.025
_PATTERNS = {
    "uniform": "nearly uniform",
    "self": "mostly paid by nodes to themselves",
    "reference nodes": "mostly paid to a few reference nodes",
    "local": "mostly local",
    "mixed": "of no single pattern",
}


def _reference_nodes(record: TableRow, noun: str, names: Sequence[str]) -> str:
    count, listed = record["reference_nodes"], ", ".join(names[:MOST_NAMES])
    if record["samples"] > 1:
        subject = f"On average, {cell(record, 'reference_nodes')} nodes in each {noun} draw"
    else:
        subject = {0: "No node draws", 1: "One node draws"}.get(count, f"{count:g} nodes draw")
    sentence = f"{subject} far more attention than under the prior"
    if not names:
        return sentence
    if record["samples"] > 1:
        return f"{sentence}; in most {noun}s: {listed}"
    if count > MOST_NAMES:
        return f"{sentence}: {listed} and {count - MOST_NAMES:g} more"
    return f"{sentence}: {listed}"


def recovery_verdict(record: TableRow) -> str:
    """How the F1 stands to the prior's, given that the heaviest weights hit some edges by luck."""
    f1, prior = record["recovery_f1"], record["recovery_f1_prior"]
    # Chance is the edges' share of the pairs, and a sample has the square of its nodes in pairs.
    edges = max(1, round(record["recovery_chance"] * record["nodes"] ** 2 / record["samples"]))
    if f1 > prior + _CLEAR_F1 and special.bdtrc(round(f1 * edges) - 1, edges, prior) <= _LUCK:
        return "more than"
    if f1 < prior - _CLEAR_F1 and special.bdtr(round(f1 * edges), edges, prior) <= _LUCK:
        return "less than"
    return "about as much as"


def measure_sentences(
    record: TableRow, noun: str, references: Sequence[str] | None
) -> Iterator[tuple[str, str]]:
    """Each with the column that it is mainly about.

    `noun` says what a sample is. `references` names the reference nodes, or is None if they may be luck.
    """

    def has(*names: str) -> bool:
        return all(record.get(name) is not None for name in names)

    def beside(name: str) -> bool:
        return has(name, f"{name}_prior")

    def share(name: str) -> str:
        return f"about {percent(record[name])}" if is_estimated(record, name) else percent(record[name])

    def value(name: str) -> str:
        return number(record[name])

    def both(name: str, shown: Callable[[str], str] = value) -> str:
        return f"{shown(name)} (prior: {shown(f'{name}_prior')})"

    if beside("pattern"):
        own, prior = (_PATTERNS[record[name]] for name in ("pattern", "pattern_prior"))
        subject = f"In most {noun}s, attention" if record["samples"] > 1 else "Attention"
        baseline = "So is the prior." if own == prior else f"The prior is {prior}."
        yield "pattern", f"{subject} is {own}. {baseline}"
    if beside("motif_share"):
        sentence = (
            f"The motif gets {share('motif_share')} of the readout's attention. It has "
            f"{share('motif_node_share')} of the nodes, and the prior gives it {share('motif_share_prior')}."
        )
        yield "motif_share", sentence
    if beside("self_loop_mass"):
        yield "self_loop_mass", f"A node pays itself {both('self_loop_mass', share)} of its attention."
    if beside("local_share"):
        yield "local_share", f"Its neighbors and itself together get {both('local_share', share)}."
    if has("reference_nodes") and references is not None:
        yield "reference_nodes", f"{_reference_nodes(record, noun, references)}."
    if beside("top10_share"):
        yield "top10_share", f"The ten most attended nodes get {both('top10_share', share)}."
    if beside("recovery_f1"):
        verdict = recovery_verdict(record)
        sentence = (
            f"The heaviest weights match the input edges with F1 {value('recovery_f1')}. That is {verdict} "
            f"the prior alone gives ({value('recovery_f1_prior')}); chance is {value('recovery_chance')}."
        )
        yield "recovery_f1", sentence
    if beside("modularity"):
        labels = ""
        if beside("community_label_nmi"):
            labels = f" and agree with the labels at NMI {both('community_label_nmi')}"
        yield "modularity", f"Its communities have modularity {both('modularity')}{labels}."
