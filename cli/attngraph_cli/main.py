"""The `attngraph` command."""

import logging
import sys
from typing import Annotated

import typer

from attngraph_store.support.errors import AttngraphError, UsageError, one_line

from .commands.capture import capture
from .commands.compare import compare
from .commands.contrast import contrast
from .commands.demo import demo
from .commands.explain import explain
from .commands.export import export
from .commands.flow import flow
from .commands.heads import heads
from .commands.import_ import import_
from .commands.info import info
from .commands.layers import layers
from .commands.nodes import nodes
from .commands.onsets import onsets
from .commands.plot import plot
from .commands.recover import recover
from .commands.report import report
from .commands.reproduce import reproduce
from .commands.routes import routes
from .commands.stability import stability
from .commands.verify import verify
from .output import NoticeHandler, say
from .startup import tune_process

app = typer.Typer(
    help="Network science on attention: capture it once, then analyse it without torch.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"max_content_width": 110},
)
for command in (
    demo,
    capture,
    import_,
    info,
    report,
    nodes,
    layers,
    heads,
    routes,
    flow,
    recover,
    export,
    plot,
    compare,
    contrast,
    stability,
    onsets,
    verify,
    explain,
    reproduce,
):
    app.command(command.__name__.rstrip("_"))(command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"attngraph {version('attngraph')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version, and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    tune_process()
    log = logging.getLogger("attngraph")
    log.handlers, log.propagate = [NoticeHandler()], False
    log.setLevel(logging.INFO)
    try:
        app(prog_name="attngraph")
    except (AttngraphError, ModuleNotFoundError, MemoryError, OSError) as error:
        say(f"error: {error if isinstance(error, ModuleNotFoundError) else one_line(error)}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
