from pathlib import Path
from typing import Annotated, Any

from typer import Option

from attngraph_store.support.errors import AttngraphError, require_choice

from .. import options
from ..output import Failures, deliver, say, summarise
from ..workers import workers


def reproduce(
    output: Annotated[
        Path,
        Option("-o", "--output", metavar="DIR", help="Gets runs/, tables/, figures/ and reproduction.md."),
    ],
    dataset: Annotated[
        str, Option(metavar="NAME,...", help="The datasets.")
    ] = "cornell,texas,wisconsin,chameleon,cora,citeseer,squirrel",
    variant: options.Variants = "sc,sl,dlb,dl",
    layers: options.Layers = "1,2",
    heads: options.Heads = "1,2",
    seeds: options.Seeds = 10,
    tables_only: Annotated[
        bool, Option("--tables-only", help="Train nothing: use the saved runs. Needs no torch.")
    ] = False,
    data_root: options.DataRoot = None,
    device: options.Device = "cpu",
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    memory: options.Memory = "2GB",
    overwrite: Annotated[
        bool,
        Option("--overwrite", help="Replace tables and figures that you changed or put there. Runs stay."),
    ] = False,
) -> None:
    """Reproduce the Attention Graphs paper. It trains the grid, resumably, and compares the tables."""
    import netsci
    from attngraph_store.hdf5.reader import find_run_files
    from attngraph_store.support.own_files import require_own
    from attngraph_store.support.resources import parse_size
    from netsci.reproduction.comparison import published
    from netsci.reproduction.output import OUTPUTS
    from netsci.reproduction.pages import summary_page

    where: dict[str, Any] = {"dataset": options.words(dataset), "variant": options.words(variant)}
    where |= {"layers": options.numbers("--layers", layers), "heads": options.numbers("--heads", heads)}
    for name, chosen in where.items():
        for value in chosen:
            require_choice(
                f"choice of {name} in the paper's grid",
                str(value),
                published("results")[name].astype(str).unique().tolist(),
            )
    require_own(output, OUTPUTS, overwrite=overwrite)
    bound, runs, failures = parse_size(memory), output / "runs", Failures()
    with workers(jobs, scheduler) as executor:
        files = [runs]
        if not tables_only:
            import attention_capture

            configs = attention_capture.paper_grid(
                where["variant"], layers=where["layers"], heads=where["heads"], seeds=seeds
            )
            # All are loaded first, so that a missing one shows now and not hours later.
            datasets = [
                attention_capture.load_dataset(name, data_root) for name in dict.fromkeys(where["dataset"])
            ]
            outcomes = [
                outcome
                for data in datasets
                for outcome in attention_capture.sweep(
                    data, configs, runs, encoding="factored", device=device, executor=executor
                )
            ]
            say(summarise(outcomes, runs, failures).strip())
            files = [outcome.path for outcome in outcomes if outcome.error is None]
            if not files:
                raise AttngraphError("no run finished, so there are no tables")
        narrowed = where | {"seed": range(seeds)}
        tables = netsci.reproduce(
            files,
            output,
            where=narrowed,
            memory=bound,
            executor=executor,
            on_error=failures.add,
            overwrite=overwrite,
        )
    deliver(summary_page(tables).text())
    say(f"wrote {output / 'reproduction.md'}, with the tables and figures")
    left_out = len(find_run_files([runs])) - tables["accuracy"].runs.sum()
    if left_out > 0:
        say(f"they leave out {left_out} runs in {runs}; for the whole grid, pass only -o and --tables-only")
    failures.exit_if_any()
