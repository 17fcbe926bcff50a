"""`show`: the page's views as a widget."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from attngraph_store.support.errors import AttngraphError, UsageError

from ...catalog import AUTO
from ...measuring.metrics import measure_runs
from ...measuring.request import Request
from ...runs.run import listed_layers
from ...runs.study import RunSource, find_runs, group_seeds
from ..figures.panel import Choices
from .kept import keeping
from .run_page import RunPage
from .section import Section
from .training import TrainingPage, view_of_study

if TYPE_CHECKING:
    from .widget import Explorer


def show(
    runs: RunSource | Iterable[RunSource],
    *,
    sample: int | None = None,
    layer: int | Iterable[int] | None = None,
    head: int | None = None,
    node: int | str | None = None,
    aggregate: str = AUTO,
    image: Any = None,
    coordinates: Any = None,
    **options: Any,
) -> "Explorer":
    """The views of `html_report` as a widget, for Jupyter, VS Code or Colab. It needs the 'notebook' extra.

    The widget asks the kernel for what is looked at, so it has every sample, head and weight.

    Args:
        runs: A run or its file. Several, or a folder, are shown as a study, and the steps of a
            training with a control for the step.
        sample: In a run of many samples, the one that is shown first.
        layer: One layer to open on. Or several, in rising order: the view then has only those.
        head: One head of that layer, to open on.
        node: The node that is chosen first, by its index in the sample, its name or its text.
        aggregate: The one that the view opens on and the findings start with, as for `Run.graph`.
        image: The first sample's picture, as for `plot`. By default, the one that was saved with the run.
        coordinates: The places of that sample's nodes, as for `plot`.
        options: Any others of `metrics` but `by`, such as `where` or `measures`.

    Returns:
        The widget, which a cell shows if it is the last line. Its `selection` says what is chosen, `select`
        changes that, and `graph()` gives the graph that is shown. A selection has the `sample`; the
        `aggregate`, or None while one `layer` is shown; the `head` and the `node`, or None for all; and the
        `key` that routes start from, or None for the node's strongest. A choice that the run does not have
        raises a `UsageError`, and changes nothing.
    """
    if find_spec("anywidget") is None:
        raise AttngraphError("show needs attngraph's 'notebook' extra: pip install '.[notebook]'")
    from .widget import Explorer

    layers = None if layer is None else listed_layers(layer)
    request = Request.of(by="config", aggregate=aggregate, layer=layers, **options)
    handles = keeping(find_runs(runs), request.memory)
    given = {"sample": sample, "head": head, "node": node, "image": image, "coordinates": coordinates}
    given = {name: value for name, value in given.items() if value is not None}
    is_average = request.average_seeds and len(group_seeds(handles, as_seeds=request.as_seeds)) == 1
    chosen: dict[str, Any] = {name: given[name] for name in ("head", "node") if name in given}
    if len(handles) > 1 and not is_average:
        study = view_of_study(measure_runs(handles, request), given)
        if not isinstance(study, TrainingPage):
            return Explorer(study, study.sections, {})
        if layers is not None and len(layers) == 1:
            chosen["layer"] = layers[0]
        return Explorer(study, _folded(study.sections, study.sections[:3]), chosen)
    if layers is not None and len(layers) == 1:
        request, chosen["layer"] = replace(request, layer=None), layers[0]
    page = RunPage(handles, request, Choices(image=image, coordinates=coordinates), sample)
    if chosen and not page.has_pictures:
        raise UsageError(f"this run has no pictures, so `{next(iter(chosen))}=` has nothing to choose")
    figures = page.figures()
    return Explorer(page, _folded(page.sections(figures, with_words=False), figures[:1]), chosen)


def _folded(sections: Iterable[Section], but: Sequence[Section]) -> list[Section]:
    """A folded section asks for nothing until it is opened."""
    return [each if each in but or each.points else replace(each, folded=True) for each in sections]
