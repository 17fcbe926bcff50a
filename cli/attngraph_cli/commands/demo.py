from pathlib import Path
from typing import Annotated

from typer import Option

from ..output import Failures, deliver, say, summarise


def demo(
    output: Annotated[
        Path, Option("-o", "--output", metavar="DIR", help="The folder for the run files.")
    ] = Path("demo-runs"),
) -> None:
    """Train all five models on a built-in graph, report, and write the study and one run as HTML."""
    import attention_capture
    import netsci
    from netsci.report.pages import render_report
    from netsci.study import find_runs
    from netsci.tables.metrics import measure_runs
    from netsci.tables.request import Request

    failures = Failures()
    outcomes = attention_capture.sweep(
        attention_capture.planted_graph(), attention_capture.grid(layers=[2], heads=[2]), output
    )
    say(summarise(outcomes, output, failures).strip())
    failures.exit_if_any()
    files = [outcome.path for outcome in outcomes]
    deliver(render_report(measure_runs(find_runs(files), Request.of()), "text"))
    deliver(netsci.html_report(files), output / "study.html", overwrite=True)
    deliver(netsci.html_report(files[2]), output / "report.html", overwrite=True)
