"""`html_report`: measure, gather the sections, and fill the template."""

import shlex
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from importlib.metadata import version
from numbers import Integral
from os import PathLike
from typing import Any

from attngraph_store.support.progress import log
from attngraph_store.support.resources import format_size, parse_size

from ...catalog import OPTIONS
from ...measures.own import FunctionInFile
from ...measuring.metrics import measure_runs
from ...measuring.request import Request
from ...runs.naming import span_text
from ...runs.run import Run
from ...runs.study import OnError, RunSource, find_runs
from ..figures.panel import Choices
from .budget import Answers, PackedRun
from .kept import is_kept, keeping
from .markup import rendered, scripts
from .packing import parcel
from .run_page import RunPage
from .section import Section
from .training import TrainingPage, view_of_study

MAX_SIZE = "5MB"


def html_report(
    runs: RunSource | Iterable[RunSource],
    *,
    sample: int | None = None,
    image: Any = None,
    coordinates: Any = None,
    max_size: float | str = MAX_SIZE,
    executor: Executor | None = None,
    on_error: OnError = None,
    **options: Any,
) -> str:
    """The report as one page that opens offline, on a run or on a study.

    Args:
        runs: Run files, folders of them, or open runs.
        sample: In a run of many samples, the one that is shown first. By default, the first.
        image: That sample's picture, as for `plot`. By default, the one that was saved with the run.
        coordinates: The places of that sample's nodes, as for `plot`.
        max_size: The bound on the page's size, in bytes or as text like "20MB". The page says what it lacks.
        executor: Where the runs are measured. By default, in this process.
        on_error: Called with the name and the error of a run that cannot be measured. By default it raises.
        options: Any others of `metrics` but `by`, such as `layer` or `measures`.

    Returns:
        The page's HTML, to be written to a file as UTF-8.
    """
    sources = [runs] if isinstance(runs, Run | str | PathLike) else list(runs)
    size, request = parse_size(max_size), Request.of(by="config", **options)
    handles = keeping(find_runs(sources), request.memory)
    measured = measure_runs(handles, request, None if is_kept(handles) else executor, on_error)
    request, jobs = measured.request, measured.jobs
    of_one_run = {"sample": sample, "image": image, "coordinates": coordinates}
    flags = {name: value for name, value in of_one_run.items() if value is not None}
    of_size = (
        {} if max_size == MAX_SIZE else {"max_size": max_size if isinstance(max_size, str) else f"{size}B"}
    )
    if len(jobs) != 1:
        study, steps = view_of_study(measured, flags), []
        if isinstance(study, TrainingPage):
            taken = len(_render(study.title, study.sections, {"start": study.data}, []).encode())
            steps = study.packed(size - taken, size)
        sections = _signed(study.sections, sources, request, flags | of_size if steps else {})
        html = _render(study.title, sections, {"start": study.data}, [], steps)
        return _checked(html, size) if steps else html
    choices = Choices(image=image, coordinates=coordinates)
    page = RunPage(jobs[0], request, choices, sample, executor, measured)
    if page.has_pictures:
        page.grid.measure_all(is_long_text=page.scene(page.samples[0]).is_long_text)
    taken = len(_render(page.title, list(page.sections([], with_words=True)), {}, []).encode())
    packed = PackedRun(page, size - taken)
    sections = _signed(
        list(page.sections(packed.sections(size), with_words=True)), sources, request, flags | of_size
    )
    return _checked(_render(page.title, sections, packed.answers, packed.parcels), size)


def _checked(html: str, size: int) -> str:
    if (needed := len(html.encode())) > size:
        log.warning("the page takes %s, as less would not hold its first view", format_size(needed))
    return html


def _signed(
    sections: list[Section], sources: list[RunSource], request: Request, flags: dict[str, Any]
) -> list[Section]:
    made = f"Made with attngraph {version('attngraph')}."
    if command := _command(sources, request, flags):
        made += " To make it again:"
    return [*sections[:-1], replace(sections[-1], text=[*sections[-1].text, made], code=command)]


def _command(sources: list[RunSource], request: Request, of_page: dict[str, Any]) -> str:
    """Empty if a run, a measure, an image or coordinates are not in a file."""
    if not all(isinstance(value, Integral | str | PathLike) for value in of_page.values()):
        return ""
    paths = [source.path if isinstance(source, Run) else source for source in sources]
    functions = [measure.function for measure in request.measures]
    if not all(paths) or not all(isinstance(function, FunctionInFile) for function in functions):
        return ""
    flags: dict[str, Any] = {}
    if request.only is not None:
        flags["only"] = ",".join(request.only) or "none"
    if request.layer is not None:
        flags["layer"] = span_text(request.layer)
    if not request.is_auto:
        flags["aggregate"] = request.aggregate
    for name in ("average_seeds", "as_seeds", "combine_heads", "residual", "exact"):
        if getattr(request, name) != getattr(Request, name):
            flags[name] = getattr(request, name)
    flags |= {name: value for name, value in request.options.items() if value != OPTIONS[name].default}
    if request.where:
        flags["where"] = request.condition
    flags |= of_page
    words = ["attngraph", "report", *map(str, paths)]
    for name, value in [*flags.items(), *(("measure", function) for function in functions)]:
        words.append(f"--{name.replace('_', '-')}")
        if value is not True:
            words.append(str(value))
    return shlex.join([*words, "--format", "html", "-o", "report.html"])


def _render(
    title: str,
    sections: Sequence[Section],
    answers: Answers,
    parcels: Sequence[str],
    steps: Sequence[Sequence[str]] = (),
) -> str:
    """Each of `steps` has a parcel on its run, and then one for each sample."""
    data = parcel({"answers": answers})
    return rendered(
        "page.html",
        title=title,
        sections=sections,
        scripts=scripts(),
        data=data,
        parcels=parcels,
        steps=steps,
    )
