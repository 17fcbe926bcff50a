from typing import Annotated, Any

from typer import Option

from attngraph_store.support.errors import UsageError

from .. import options
from ..output import Failures, check_output, deliver
from ..startup import import_igraph_without_plotting
from ..workers import analysis_jobs, workers


def report(
    paths: options.RunPaths,
    by: Annotated[
        str,
        Option(
            metavar="run|layer|head|sample|config",
            help="What a row is. config gives mean and spread over seeds.",
        ),
    ] = "run",
    only: options.Families = None,
    average_seeds: options.AverageSeeds = False,
    layer: options.Layer = None,
    aggregate: options.Aggregate = "product",
    combine_heads: options.CombineHeads = "mean",
    residual: options.Residual = 0.5,
    threshold: options.Threshold = "topk",
    odds_ratio: Annotated[
        float, Option(metavar="RATIO", help="A reference node's least odds against its prior.")
    ] = 5.0,
    min_excess: Annotated[
        float, Option(metavar="SHARE", help="A reference node's least share above its prior.")
    ] = 0.01,
    without_references: Annotated[
        bool, Option("--without-references", help="Remove the reference nodes before measuring.")
    ] = False,
    permutations: Annotated[int, Option(metavar="N", min=1, help="For --only nulls.")] = 99,
    motif: Annotated[
        str, Option(metavar="ATTRIBUTE", help="The true/false node attribute that motif recovery looks for.")
    ] = "motif",
    where: Annotated[
        str | None, Option(metavar="NAME=VALUE,...", help="Only a run's graphs that match, as in target=0.")
    ] = None,
    exact: Annotated[
        bool, Option("--exact", help="Past 30,000 nodes, neither estimate nor leave out any measure.")
    ] = False,
    sample: Annotated[
        int | None, Option(metavar="S", help="For HTML, the graph that is shown in detail.")
    ] = None,
    form: Annotated[
        str | None, Option("--format", metavar="text|markdown|csv|json|html", help=options.FORMAT_HELP)
    ] = None,
    output: options.OutputFile = None,
    overwrite: options.Overwrite = False,
    memory: options.Memory = "2GB",
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Measure attention graphs, each beside its baseline. Several runs use all cores."""
    import netsci
    from attngraph_store.hdf5.reader import find_run_files
    from netsci.report.pages import render_report

    form, failures = options.table_format(form, output, "html"), Failures()
    check_output(output, overwrite)
    if (by not in ("run", "config") and form == "html") or (sample is not None and form != "html"):
        raise UsageError(
            "--sample is for --format html, and --by layer, head or sample for the other formats"
        )
    choices: dict[str, Any] = {
        "only": only,
        "average_seeds": average_seeds,
        "layer": options.layer_range(layer),
    }
    choices |= {"aggregate": aggregate, "combine_heads": combine_heads, "residual": residual}
    choices |= {"threshold": threshold, "odds_ratio": odds_ratio, "min_excess": min_excess, "motif": motif}
    choices |= {"without_references": without_references, "permutations": permutations, "exact": exact}
    choices |= {"where": options.conditions(where), "memory": memory, "on_error": failures.add}
    import_igraph_without_plotting()
    if jobs is None and scheduler is None:
        jobs = analysis_jobs(len(find_run_files(paths)), memory)
    with workers(jobs, scheduler) as executor:
        if form == "html":
            deliver(netsci.html_report(paths, sample=sample, executor=executor, **choices), output, overwrite)
        elif len(table := netsci.metrics(paths, by=by, executor=executor, **choices)):
            deliver(render_report(table, form), output, overwrite)
    failures.exit_if_any()
