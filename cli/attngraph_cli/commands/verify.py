from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from attngraph_store.support.errors import AttngraphError, UndefinedError
from attngraph_store.support.text import printable

from .. import options
from ..output import Failures, deliver, say

if TYPE_CHECKING:
    import netsci


def verify(
    paths: options.RunPaths,
    rows: Annotated[
        int | None,
        Option(
            metavar="N",
            min=1,
            help="Nodes, or whole graphs, whose influence is measured. By default all graphs, all of up to "
            "512 nodes, else 128.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        Option(
            "-o",
            "--output",
            "--folder",
            metavar="DIR",
            help="Keep the results here, beside links to the runs. Give this folder to later commands.",
        ),
    ] = None,
    device: options.Device = "cpu",
    overwrite: Annotated[
        bool, Option("--overwrite", help="Verify again the runs that have results.")
    ] = False,
    memory: options.Memory = "2GB",
) -> None:
    """Test whether predictions depend on what attention shows. It needs torch.

    It rebuilds each model, knocks out parts of its attention, measures true influence and fits an aggregate
    to it. The results are kept beside the run, where every command finds them.
    """
    import attention_capture
    import netsci
    from attngraph_store.hdf5.reader import find_run_files
    from attngraph_store.support.atomic import clear_leftovers
    from netsci.runs.results.beside import VERIFY_FILE, UnusableResultsError, link_run
    from netsci.runs.results.pages import render_verification

    def results_of(path: Path) -> "netsci.Verification":
        run = netsci.load(path, memory=memory)
        try:
            if not overwrite and _has_rows(run, rows):
                clear_leftovers(VERIFY_FILE.path(path))
                say(f"{VERIFY_FILE.saved_path(path)} holds these results already")
                return run.verification
            replace = overwrite
        except UnusableResultsError:
            raise
        except UndefinedError:  # there are none, or they are of a run that has been replaced
            replace = True
        if not replace:
            raise AttngraphError(
                f"{VERIFY_FILE.saved_path(path)} was made with other --rows: pass --overwrite"
            )
        assert run.saved_file is not None
        VERIFY_FILE.require_place(run.saved_file, overwrite=True)  # before the model is rebuilt
        results = netsci.verify(
            run, attention_capture.rebuild(path, device=device), rows=rows, overwrite=True
        )
        say(f"wrote {VERIFY_FILE.path(path)}")
        return results

    failures = Failures()
    for path in find_run_files(paths):
        try:
            if output is not None:
                netsci.load(path)  # only a run gets a link
                path = link_run(path, output / _within(path, paths))
            text = render_verification(results_of(path), "text")
            deliver(f"{printable(str(path))}\n{text}\n")
        except AttngraphError as error:
            failures.add(str(path), error)
    failures.exit_if_any()


def _within(path: Path, given: list[Path]) -> Path:
    """A run's place in the folder that it was found in, since subfolders may repeat a name."""
    folder = next((folder for folder in given if folder in path.parents), path.parent)
    return path.relative_to(folder)


def _has_rows(run: "netsci.Run", rows: int | None) -> bool:
    """Whether the saved results have as many rows as `rows` asks for, or else all that there are."""
    results = run.verification
    possible = run.samples if results.is_of_samples else run.size
    return rows is None or len(results.rows) == min(rows, possible)
