from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from attngraph_store.errors import UsageError

from .. import options
from ..output import Failures, deliver, say
from ..workers import workers

if TYPE_CHECKING:
    from attention_capture import Outcome


def capture(
    dataset: Annotated[
        str,
        Argument(
            help="planted, cora, citeseer, cornell, texas, wisconsin, chameleon, squirrel, minesweeper, "
            "tolokers, questions, roman-empire or amazon-ratings."
        ),
    ],
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="The folder for the run files.")],
    variant: options.Variants = "sc,sl,dlb,dl,sat",
    layers: options.Layers = "1",
    heads: options.Heads = "1",
    seeds: options.Seeds = 1,
    epochs: Annotated[int, Option(metavar="N", help="Training steps. 0 saves the untrained model.")] = 99,
    direction: Annotated[
        str, Option(metavar="out|in|both", help="Which edges lead to a node's neighbors.")
    ] = "out",
    width: Annotated[int, Option(metavar="N", help="The size of a node's state.")] = 128,
    dropout: Annotated[float, Option(metavar="RATE", help="On states and on attention weights.")] = 0.5,
    learning_rate: Annotated[float, Option(metavar="RATE", help="For Adam.")] = 0.001,
    nodes: Annotated[
        int | None, Option(metavar="N", help="The size of the planted graph, 300 by default.")
    ] = None,
    homophily: Annotated[
        float | None, Option(metavar="SHARE", help="Of the planted graph, 0.8 by default.")
    ] = None,
    data_root: options.DataRoot = None,
    encoding: Annotated[
        str,
        Option(metavar="auto|dense|factored", help="For DL, DLB and SAT. auto is dense up to 200 MB a run."),
    ] = "auto",
    device: options.Device = "cpu",
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Train again the runs that the folder holds.")
    ] = False,
) -> None:
    """Train models and save their attention, one file a run. Run it again to resume."""
    depths, head_counts = options.numbers("--layers", layers), options.numbers("--heads", heads)
    planted: dict[str, Any] = {
        name: value for name, value in (("nodes", nodes), ("homophily", homophily)) if value is not None
    }
    if planted and dataset.lower() != "planted":
        raise UsageError("--nodes and --homophily shape the planted dataset only")

    import attention_capture

    configs = attention_capture.grid(
        options.words(variant),
        layers=depths,
        heads=head_counts,
        seeds=seeds,
        epochs=epochs,
        direction=direction,
        width=width,
        dropout=dropout,
        learning_rate=learning_rate,
    )
    data = (
        attention_capture.planted_graph(**planted)
        if planted
        else attention_capture.load_dataset(dataset, data_root)
    )
    if "sc" in options.words(variant) and head_counts != [1]:
        say("sc has constant weights, so it runs with one head")
    failures = Failures()
    with workers(jobs, scheduler) as executor:
        outcomes = attention_capture.sweep(
            data, configs, output, encoding=encoding, device=device, overwrite=overwrite, executor=executor
        )
    deliver(summarise(outcomes, output, failures))
    failures.exit_if_any()


def summarise(outcomes: Sequence["Outcome"], folder: Path, failures: Failures) -> str:
    """Names the runs that failed, and returns a line of counts."""
    for outcome in outcomes:
        if outcome.error is not None:
            failures.add_message(outcome.path.name, outcome.error)
    counts = Counter(outcome.status for outcome in outcomes)
    return f"{folder}: {', '.join(f'{count} {status}' for status, count in counts.items())}\n"
