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

from ...run import Run
from ...study import OnError, Source, find_runs, open_together
from ...tables.metrics import as_table, measure_groups
from ...tables.request import Request
from ..captions import describe_run
from ..formats import records_of, template
from .run_page import run_sections
from .section import Section
from .study_page import study_sections


def html_report(
    runs: Source | Iterable[Source],
    *,
    sample: int | None = None,
    executor: Executor | None = None,
    on_error: OnError = None,
    **options: Any,
) -> str:
    """One page that opens offline, on a run or on a study. `options` are those of `metrics`, less `by`.

    Of a run with many graphs, `sample` is the one shown in detail.
    """
    sources = [runs] if isinstance(runs, Run | str | PathLike) else list(runs)
    handles = find_runs(sources)
    request = Request(by="config", **options).on(handles)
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
    command = _command(
        sources, request, {name: getattr(request, name) for name in options} | {"sample": sample}
    )
    sections[-1] = replace(
        sections[-1], text=[*sections[-1].text, made + " To make it again:" * bool(command)], code=command
    )
    return _render(title, sections)


def _command(sources: list[Source], request: Request, options: dict[str, Any]) -> str:
    """Empty if a run has no file."""
    paths = [source.path if isinstance(source, Run) else source for source in sources]
    words = ["attngraph", "report", *map(str, paths)]
    for name, value in options.items():
        if value not in (getattr(Request, name, None), {}) and name != "memory":
            if name == "layer":
                value = "-".join(map(str, dict.fromkeys([value[0], value[-1]])))
            value = ",".join(value) if name == "only" else request.condition if name == "where" else value
            words += [f"--{name.replace('_', '-')}", *[str(value)] * (value is not True)]
    return shlex.join([*words, "--format", "html", "-o", "report.html"]) if all(paths) else ""


def _render(title: str, sections: list[Section]) -> str:
    return template("page.html").render(title=title, sections=sections, library=_vega())


@cache
def _vega() -> str:
    """Vega, Vega-Lite and Vega-Embed, from their makers' package."""
    import vl_convert

    return vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;")
