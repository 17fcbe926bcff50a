from typing import Annotated

from typer import Option

from attngraph_store.support.errors import AttngraphError

from .. import options
from ..output import Failures, deliver


def info(
    paths: options.RunPaths,
    check: Annotated[bool, Option("--check", help="Also read every array and verify its checksums.")] = False,
) -> None:
    """Say what run files hold and what made them."""
    from attngraph_store.hdf5.description import describe
    from attngraph_store.hdf5.reader import find_run_files

    failures = Failures()
    for path in find_run_files(paths):
        try:
            deliver(describe(path, check=check))
        except AttngraphError as error:
            failures.add(str(path), error)
    failures.exit_if_any()
