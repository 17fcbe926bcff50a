from typing import Annotated, Any

from typer import Option

from attngraph_store.support.errors import UsageError

from .. import options
from ..output import Failures, check_output, deliver
from ..startup import import_igraph_without_plotting
from ..workers import analysis_jobs, workers


@options.with_measure_flags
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
    measure: options.Measures = None,
    average_seeds: options.AverageSeeds = False,
    as_seeds: options.AsSeeds = False,
    layer: options.Layer = None,
    aggregate: options.Aggregate = "auto",
    combine_heads: options.CombineHeads = "mean",
    residual: options.Residual = 0.5,
    where: options.Where = None,
    exact: Annotated[
        bool, Option("--exact", help="Past 30,000 nodes, neither estimate nor leave out any measure.")
    ] = False,
    sample: Annotated[
        int | None, Option(metavar="S", help="For HTML, the sample that is shown first.")
    ] = None,
    image: options.ImageFile = None,
    coordinates: options.Coordinates = None,
    max_size: Annotated[
        str, Option(metavar="SIZE", help="For HTML, the bound on the page's size. It says what it left out.")
    ] = "5MB",
    form: Annotated[
        str | None, Option("--format", metavar="text|markdown|csv|json|html", help=options.FORMAT_HELP)
    ] = None,
    output: options.OutputFile = None,
    overwrite: options.Overwrite = False,
    memory: options.Memory = "2GB",
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    **measure_options: Any,
) -> None:
    """Measure attention graphs, each beside its baseline. It uses all cores where that pays."""
    import netsci
    from netsci.measures.own import measures_in_files
    from netsci.measuring.metrics import count_pieces, measure_runs
    from netsci.measuring.request import Request
    from netsci.present.text.report import render_report
    from netsci.runs.study import find_runs

    form, failures = options.table_format(form, output, "html"), Failures()
    check_output(output, overwrite)
    if (by not in ("run", "config") and form == "html") or (sample is not None and form != "html"):
        raise UsageError(
            "--sample is for --format html, and --by layer, head or sample for the other formats"
        )
    if form != "html" and (image or coordinates):
        raise UsageError("--image and --coordinates are for --format html")
    choices: dict[str, Any] = {
        "only": only,
        "measures": measures_in_files(measure),
        "average_seeds": average_seeds,
        "as_seeds": as_seeds,
        "layer": options.layer_range(layer),
        "aggregate": aggregate,
        "combine_heads": combine_heads,
        "residual": residual,
        "where": options.conditions(where),
        "exact": exact,
        "memory": memory,
        **measure_options,
    }
    request = Request.of(by=by, **choices)
    if {"communities", "nulls"} & set(request.families):
        import_igraph_without_plotting()
    if jobs is None and scheduler is None:
        jobs = analysis_jobs(count_pieces(paths, request), memory)
    choices["on_error"] = failures.add
    with workers(jobs, scheduler) as executor:
        if form == "html":
            choices |= {"sample": sample, "image": image, "coordinates": coordinates, "max_size": max_size}
            deliver(netsci.html_report(paths, executor=executor, **choices), output, overwrite)
        elif (measured := measure_runs(find_runs(paths), request, executor, failures.add)).groups:
            deliver(render_report(measured, form), output, overwrite)
    failures.exit_if_any()
