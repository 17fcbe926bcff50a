"""Results go to standard output or a file; notices and failures go to standard error."""

import inspect
import logging
import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import update_wrapper
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer
from tqdm import tqdm

from attngraph_store.support.atomic import require_place, write_text
from attngraph_store.support.errors import AttngraphError, UsageError, one_line
from attngraph_store.support.text import printable, with_flags

from . import options

if TYPE_CHECKING:
    from attention_capture import Outcome


def say(message: str) -> None:
    tqdm.write(printable(with_flags(message)), file=sys.stderr)  # above any progress bar


class NoticeHandler(logging.Handler):
    """A warning is given once, however many of a run's graphs raise it."""

    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno < logging.WARNING:
            say(message)
        elif message not in self._warned:
            self._warned.add(message)
            say(f"warning: {message}")


def check_output(path: Path | None, overwrite: bool) -> None:
    """Refuse before the work, not after it."""
    if (
        path is not None and path.suffix == ".h5"
    ):  # with --overwrite, a slip would replace a run by its report
        raise UsageError(f"{path} is named like a run file: give the output another suffix")
    if path is not None:
        require_place(path, overwrite=overwrite)


def deliver(text: str, path: Path | None = None, overwrite: bool = False) -> None:
    if path is None:
        if sys.stdout.isatty():  # CSV keeps names exactly, and a terminal would obey their escape codes
            text = "\n".join(map(printable, re.split("\r?\n", text)))
        typer.echo(text.encode(), nl=False)
    else:
        write_text(path, text, overwrite=overwrite)
        say(f"wrote {path}")


@dataclass(frozen=True)
class Destination:
    """Where a command's table goes, and in which `form`."""

    form: str
    path: Path | None
    overwrite: bool

    def give(self, text: str) -> None:
        deliver(text, self.path, self.overwrite)


def gives_table(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command --format, --output and --overwrite, which it gets, checked, as its first parameter."""

    def checked(
        *,
        form: options.Format = None,
        output: options.OutputFile = None,
        overwrite: options.Overwrite = False,
        **others: Any,
    ) -> None:
        destination = Destination(options.table_format(form, output), output, overwrite)
        check_output(output, overwrite)
        command(destination, **others)

    own, flags = (list(inspect.signature(each).parameters.values()) for each in (command, checked))
    parameters = sorted([*own[1:], *flags[:-1]], key=lambda parameter: parameter.kind)
    return options.with_parameters(update_wrapper(checked, command), parameters)


class Failures:
    """Names each run that fails while the others go on, and sets the exit status at the end."""

    def __init__(self) -> None:
        self._errors: list[Exception] = []

    def add(self, name: str, error: Exception) -> None:
        message = one_line(error)
        say(f"error: {message if name in message else f'{name}: {message}'}")
        self._errors.append(error)

    def add_message(self, name: str, message: str) -> None:
        self.add(name, AttngraphError(message))

    def exit_if_any(self) -> None:
        if self._errors:
            raise typer.Exit(2 if all(isinstance(error, UsageError) for error in self._errors) else 1)


def summarise(outcomes: Sequence["Outcome"], folder: Path, failures: Failures) -> str:
    """Names the runs that failed, and returns a line of counts."""
    for outcome in outcomes:
        if outcome.error is not None:
            failures.add_message(outcome.path.name, outcome.error)
    counts = Counter(outcome.status for outcome in outcomes)
    return f"{folder}: {', '.join(f'{count} {status}' for status, count in counts.items())}\n"
