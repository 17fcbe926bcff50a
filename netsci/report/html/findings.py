"""What a run's numbers say, in plain sentences, each beside its baseline."""

from collections.abc import Callable, Iterator

from scipy import special

from ...formats.numbers import number, percent
from ...formats.tables import TableRow
from ...tables.row import MOST_NAMES
from ..captions import knockout_scope, layers_add_references
from ..cells import cell, is_estimated
from ..verified import accuracy_name, influence_sentences

_CLEAR_F1, _LUCK = 0.02, 0.025
_PATTERNS = {
    "uniform": "nearly uniform",
    "self": "mostly paid by nodes to themselves",
    "reference nodes": "mostly paid to a few reference nodes",
    "local": "mostly local",
    "mixed": "of no single pattern",
}


def _reference_nodes(record: TableRow, noun: str, may_be_luck: bool) -> str:
    count, names = record["reference_nodes"], record["reference_node_names"]
    if may_be_luck:
        return "In no layer does a node draw more attention than luck could give it"
    if record["samples"] > 1:
        subject = f"On average, {cell(record, 'reference_nodes')} nodes in each {noun} draw"
    else:
        subject = {0: "No node draws", 1: "One node draws"}.get(count, f"{count:g} nodes draw")
    sentence = f"{subject} far more attention than under the prior"
    if not names:
        return sentence
    if record["samples"] > 1:
        return f"{sentence}; in most {noun}s: {names}"
    if count > MOST_NAMES:
        return f"{sentence}: {names.removesuffix(', ...')} and {count - MOST_NAMES:g} more"
    return f"{sentence}: {names}"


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


def _knockout(record: TableRow, name: str, baseline: str, baseline_words: str) -> str:
    """What it moves and how far, by accuracy where there is one. Empty if it was not tried."""
    for effect in ("change", "moved"):
        own, other = (record.get(f"knockout_{each}_{effect}") for each in (name, baseline))
        if own is not None and other is not None:
            if effect == "change":
                return f"{accuracy_name(record)} by {own:+z.3f} ({baseline_words}: {other:+z.3f})"
            return f"the outputs by {percent(own)} of their length ({baseline_words}: {percent(other)})"
    return ""


def findings(record: TableRow, noun: str, is_verified: bool, may_be_luck: bool) -> Iterator[str]:
    """`noun` says what a sample is. `is_verified` is false for layers that `verify` did not score.

    `may_be_luck` is true if there are reference nodes, but noise could have made them.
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
        yield f"{_reference_nodes(record, noun, may_be_luck)}. The top ten get {both('top10_share', share)}."
    if beside("recovery_f1"):
        verdict = recovery_verdict(record)
        yield (
            f"The heaviest weights match the input edges with F1 {value('recovery_f1')}. That is {verdict} "
            f"the prior alone gives ({value('recovery_f1_prior')}); chance is {value('recovery_chance')}."
        )
    if beside("modularity"):
        labels = ""
        if beside("community_label_nmi"):
            labels = f" and agree with the labels at NMI {both('community_label_nmi')}"
        yield f"Its communities have modularity {both('modularity')}{labels}."
    masked = _knockout(record, "references", "random", "as many random nodes")
    if masked and is_verified:
        yield f"Masking the reference nodes moves {masked}.{knockout_scope(record)}"
    masked = _knockout(record, "layer_references", "layer_random", "as many random nodes")
    if masked and is_verified and layers_add_references(record):
        yield f"Masking the reference nodes of any layer moves {masked}."
    if sentences := influence_sentences(record):
        yield " ".join(sentences)
    if replaced := _knockout(record, "prior", "all_heads", "silencing it altogether"):
        yield f"Replacing attention by its prior moves {replaced}."
    elif record["aggregate"] != "influence":
        yield "These numbers describe the weights. They do not show that the predictions depend on them."
