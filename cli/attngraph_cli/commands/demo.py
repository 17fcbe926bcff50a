from pathlib import Path
from typing import Annotated

from typer import Option

from attngraph_store.support.own_files import replacing_own, require_own

from ..output import Failures, deliver, say, summarise


def demo(
    output: Annotated[
        Path, Option("-o", "--output", metavar="DIR", help="The folder for the run files.")
    ] = Path("demo-runs"),
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace pages that you changed or put there. Runs stay.")
    ] = False,
) -> None:
    """Train all five models on a built-in graph, report, and write the study and one run as HTML."""
    import attention_capture
    import netsci
    from netsci.measuring.metrics import measure_runs
    from netsci.measuring.request import Request
    from netsci.present.text.report import render_report
    from netsci.runs.study import find_runs

    pages, failures = ("study.html", "report.html"), Failures()
    require_own(output, pages, overwrite=overwrite)
    outcomes = attention_capture.sweep(
        attention_capture.planted_graph(), attention_capture.grid(layers=[2], heads=[2]), output
    )
    say(summarise(outcomes, output, failures).strip())
    failures.exit_if_any()
    files = [outcome.path for outcome in outcomes]
    deliver(render_report(measure_runs(find_runs(files), Request.of()), "text"))
    with replacing_own(output, pages, overwrite=overwrite):
        for name, runs in zip(pages, (files, files[2:3]), strict=True):
            deliver(netsci.html_report(runs), output / name, overwrite=True)
