"""All that one run shows, worked out once for text and page."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from attngraph_store.records.glossary import Glossary

from ..core.sampled import LARGEST_WHOLE
from ..layers import luck
from ..measures import favour
from ..measuring.metrics import Measured
from ..measuring.request import Request
from ..measuring.table import Line, as_lines
from ..runs.naming import noun_of, texts_of
from ..runs.run import Run
from ..runs.study import open_together
from .finding import Finding, Topic
from .layers import ByLayer, collapse_finding, layer_findings, look_at_layers
from .measures import measure_sentences
from .verified import influence_sentences, knockout_sentence

_MOST_CLASSES = 12
_ONLY_LUCK = "In no layer was a node shown to draw more attention than luck could give it."
_FEW_ROWS, _TOO_FEW_ROWS = 3, "So few rows can hardly be told from luck: record more queries or samples."
_ONLY_WEIGHTS = "These numbers describe the weights. They do not show that the predictions depend on them."


@dataclass(frozen=True)
class ChainFindings:
    """What one row of a run's report shows. A run has such a row for each chain of layers."""

    line: Line
    noun: str  # what a sample is
    by_layer: ByLayer
    findings: list[Finding]

    def sentences(self, *topics: Topic) -> list[str]:
        """Those of these topics. One that rests on some of the row's samples says so."""
        total, sentences = self.line["samples"], []
        for finding in (each for each in self.findings if each.topic in topics):
            scope = (
                f" That is from {finding.samples} of {total} {self.noun}s." if finding.samples < total else ""
            )
            sentences.append(finding.sentence + scope)
        return sentences


def findings_of_run(measured: Measured) -> list[ChainFindings]:
    [[(job, rows)]] = (group.items() for group in measured.groups)
    run, chains = open_together(job, measured.request.memory), []
    for line in as_lines(rows, measured.request):
        by_layer = look_at_layers(measured, job, line.row)
        found = list(_findings(run, measured.request, line, by_layer)) if run.layers else []
        chains.append(ChainFindings(line, noun_of(run.input_graph), by_layer, found))
    return chains


def _findings(run: Run, request: Request, line: Line, by_layer: ByLayer) -> Iterator[Finding]:
    if names := " ".join(_name_sentences(run, request)):
        yield Finding("names", names, line.row.layers, line["samples"])
    if request.aggregate == "effect":  # the sentences, and their tests against luck, are about attention
        return
    row, samples, as_read = line.row, line["samples"], _texts_by_name(run)
    if by_layer.collapse is not None:
        yield collapse_finding(by_layer.collapse, request.aggregate)
    top = [as_read.get(name, name) for name in row.values.get("reference_node_names") or ()]
    may_be_luck = bool(line.get("reference_nodes")) and not _has_favoured_key(run, request, row.layers)
    for column, sentence in measure_sentences(line, noun_of(run.input_graph), None if may_be_luck else top):
        yield Finding("measure", sentence, row.layers, row.counts.get(column, samples))
    if may_be_luck:
        yield Finding("luck", _ONLY_LUCK, row.layers, samples)
    recorded = run.input_graph.recorded_rows
    if recorded is not None and recorded.sum() < _FEW_ROWS:
        yield Finding("luck", _TOO_FEW_ROWS, row.layers, samples)
    if by_layer.profile is not None:
        yield from layer_findings(by_layer.profile, as_read)
    if knockouts := knockout_sentence(line):
        yield Finding("knockouts", knockouts, row.layers, samples)
    elif request.aggregate != "influence":
        yield Finding("caveat", _ONLY_WEIGHTS, row.layers, samples)
    if sentences := influence_sentences(line):
        yield Finding("influence", " ".join(sentences), row.layers, samples)


def _name_sentences(run: Run, request: Request) -> Iterator[str]:
    glossary = Glossary.of(run.provenance)
    if 0 < len(glossary.classes) <= _MOST_CLASSES:
        yield f"Classes: {', '.join(f'{number} {name}' for number, name in glossary.classes.items())}."
    if glossary.motif and request.options["motif"] == "motif":
        yield f"Motif: {glossary.motif}."


def _has_favoured_key(run: Run, request: Request, layers: tuple[int, ...]) -> bool:
    """A large graph's 1% is many rows' worth, which luck does not reach. Influence is no layer's."""
    samples = request.samples(run)
    if run.input_graph.sample_sizes[samples].min() > LARGEST_WHOLE or request.aggregate == "influence":
        return True
    return luck.holds_in_any_layer(favour.has_favoured_key, run, samples, layers)


def _texts_by_name(run: Run) -> Mapping[str, str]:
    """Tokens as they read, not as the vocabulary spells them."""
    nodes, texts = run.input_graph, dict[str, str]()
    if "token_role" in nodes.node_data:
        first = nodes.sample(0)
        texts |= dict(zip(first.names, texts_of(first), strict=True))
    if "text" in nodes.node_data:
        texts |= dict(zip(nodes.names, nodes.node_data["text"], strict=True))
    return texts
