"""`html_report`: measure, gather the sections, and fill the template."""

import shlex
from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from os import PathLike
from typing import Any

from attngraph_store.support.errors import AttngraphError, UsageError

from ...catalog import OPTIONS
from ...formats.page import template
from ...formats.tables import records_of
from ...measures.own import FunctionInFile
from ...run import Run, span_text
from ...study import OnError, RunSource, find_runs, open_together
from ...tables.metrics import as_table, measure_groups
from ...tables.request import Request
from ..captions import describe_run
from .run_page import run_sections
from .section import Section
from .study_page import study_sections


def html_report(
    runs: RunSource | Iterable[RunSource],
    *,
    sample: int | None = None,
    executor: Executor | None = None,
    on_error: OnError = None,
    **options: Any,
) -> str:
    """The report as one page that opens offline, on a run or on a study.

    Args:
        runs: Run files, folders of them, or `Run`s.
        sample: In a run of many graphs, the one that is shown in detail. By default, the first.
        executor: Where the runs are measured. By default, in this process.
        on_error: Called with the name and the error of a run that cannot be measured. By default it raises.
        options: Any others of `metrics` but `by`, such as `layer` or `measures`.

    Returns:
        The page's HTML, to be written to a file as UTF-8.
    """
    sources = [runs] if isinstance(runs, Run | str | PathLike) else list(runs)
    handles = find_runs(sources)
    request = Request.of(by="config", **options).on(handles)
    groups = measure_groups(handles, request, executor, on_error)
    jobs = [job for group in groups for job in group]
    if not jobs:
        raise AttngraphError("no run could be measured, so there is no page")
    if len(jobs) == 1:
        table = as_table(groups[0][jobs[0]], request := replace(request, by="run"))
        title = describe_run(records_of(table)[0] | {"file": None})[0]
        sections = list(run_sections(open_together(jobs[0], request.memory), table, request, sample))
    elif sample is not None:
        raise UsageError("a sample is chosen for the page on one run, and this is a study")
    else:
        title = f"A study of {sum(map(len, jobs))} runs"
        sections = list(study_sections(groups, request))
    made = f"Made with attngraph {version('attngraph')}."
    if command := _command(sources, request, sample):
        made += " To make it again:"
    sections[-1] = replace(sections[-1], text=[*sections[-1].text, made], code=command)
    return _render(title, sections)


def _command(sources: list[RunSource], request: Request, sample: int | None) -> str:
    """Empty if a run or a measure is not in a file."""
    paths = [source.path if isinstance(source, Run) else source for source in sources]
    functions = [measure.function for measure in request.measures]
    if not all(paths) or not all(isinstance(function, FunctionInFile) for function in functions):
        return ""
    flags: dict[str, Any] = {}
    if request.only is not None:
        flags["only"] = ",".join(request.only) or "none"
    if request.layer is not None:
        flags["layer"] = span_text(request.layer)
    for name in ("average_seeds", "aggregate", "combine_heads", "residual", "exact"):
        if getattr(request, name) != getattr(Request, name):
            flags[name] = getattr(request, name)
    flags |= {name: value for name, value in request.options.items() if value != OPTIONS[name].default}
    if request.where:
        flags["where"] = request.condition
    if sample is not None:
        flags["sample"] = sample
    words = ["attngraph", "report", *map(str, paths)]
    for name, value in [*flags.items(), *(("measure", function) for function in functions)]:
        words.append(f"--{name.replace('_', '-')}")
        if value is not True:
            words.append(str(value))
    return shlex.join([*words, "--format", "html", "-o", "report.html"])


def _render(title: str, sections: list[Section]) -> str:
    return template("page.html", __package__).render(title=title, sections=sections, library=_vega())


@cache
def _vega() -> str:
    """Vega, Vega-Lite and Vega-Embed, from their makers' package."""
    import vl_convert

    return vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;")
