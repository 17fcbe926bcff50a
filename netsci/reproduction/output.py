"""Measure a folder of runs by the paper's protocol, and write its tables and figures."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from pathlib import Path

import pandas as pd

from attngraph_store.hdf5.reader import StrPath
from attngraph_store.support.atomic import write_text
from attngraph_store.support.errors import AttngraphError, UndefinedError
from attngraph_store.support.jobs import run_jobs
from attngraph_store.support.own_files import replacing_own, require_own

from ..core.workspace import DEFAULT_MEMORY
from ..formats.tables import to_csv
from ..present.figures.figures import Sheet, save_figure
from ..runs.study import OnError, RunSource, find_runs, group_seeds, report_failure
from .cells import FIGURES, GridCell, measure_configuration
from .comparison import KEY, compare, published
from .pages import summary_page, table_pages

OUTPUTS = (
    "reproduction.md",
    *(f"tables/{name}.csv" for name in ("datasets", "accuracy", "nonneighbor_ratio", "recovery_f1")),
    *(f"figures/{kind}-{layers}L{heads}H.png" for kind in FIGURES for layers in (1, 2) for heads in (1, 2)),
)


def reproduce(
    runs: RunSource | Iterable[RunSource],
    folder: StrPath,
    *,
    where: Mapping[str, Collection[object]] | None = None,
    memory: float | str = DEFAULT_MEMORY,
    executor: Executor | None = None,
    on_error: OnError = None,
    overwrite: bool = False,
) -> dict[str, pd.DataFrame]:
    """Write the paper's four tables and its figures for the runs of its grid.

    Args:
        runs: Run files, folders of them, or open runs.
        folder: It gets reproduction.md, tables/ and figures/. They replace those of an earlier call.
        where: Only some runs, as in `{"dataset": ["texas"], "seed": range(3)}`.
        memory: The bound on the memory for one graph.
        executor: Where the configurations are measured. By default, in this process.
        on_error: Called with the name and the error of a run that cannot be measured. By default it raises.
        overwrite: Replace files of those names too that were changed since, or that it did not write.

    Returns:
        The tables `datasets`, `accuracy`, `nonneighbor_ratio` and `recovery_f1`, each with a row for each
        published cell and whether ours `agrees`.
    """
    require_own(Path(folder), OUTPUTS, overwrite=overwrite)
    grid = list(published("results")[KEY].itertuples(index=False, name=None))
    groups = {}
    for group in group_seeds(find_runs(runs), on_error):
        identities = {handle: handle.open().labels() for handle in group}
        chosen = tuple(handle for handle in group if _is_wanted(identities[handle], where or {}))
        if chosen and (key := tuple(identities[chosen[0]][name] for name in KEY)) in grid:
            groups[chosen] = key
    measured: dict[tuple[object, ...], GridCell] = {}
    for group, result in run_jobs(
        partial(measure_configuration, memory), list(groups), executor, "measuring configurations"
    ):
        if isinstance(result, Exception):
            report_failure(str(group[0]), result, on_error)
        elif measured.setdefault(groups[group], result) is not result:
            raise AttngraphError(
                f"{group[0]} and other runs of its configuration were made from different data"
            )
    if not measured:
        raise AttngraphError("no run of the paper's grid was found to make the tables from")
    in_order = [measured[key] for key in grid if key in measured]
    tables = compare(in_order)
    with replacing_own(Path(folder), OUTPUTS, overwrite=overwrite):
        _write(tables, _write_figures(in_order, Path(folder) / "figures"), Path(folder))
    return tables


def _is_wanted(identity: Mapping[str, object], where: Mapping[str, Collection[object]]) -> bool:
    ignored = "heads" if identity["variant"] == "sc" else None  # it has one, whatever was asked for
    return all(identity[name] in values for name, values in where.items() if name != ignored)


def _write_figures(measured: Sequence[GridCell], folder: Path) -> list[str]:
    sheets: dict[str, Sheet] = {}
    for each in measured:
        if each.key[1] != "sc":
            sheets.setdefault(f"{each.key[2]}L{each.key[3]}H", Sheet(FIGURES, "grid")).extend(each.sheet)
    names = []
    for kind in FIGURES:
        for earlier in folder.glob(f"{kind}-[12]L[12]H.png"):  # it may show runs that the new tables lack
            earlier.unlink()
        for size, sheet in sheets.items():
            with suppress(UndefinedError):  # one head has no other to stand against
                save_figure(sheet.figure(kind), folder / f"{kind}-{size}.png", overwrite=True)
                names.append(f"{kind}-{size}")
    return names


def _write(tables: Mapping[str, pd.DataFrame], figures: Sequence[str], folder: Path) -> None:
    for name, table in tables.items():
        write_text(folder / "tables" / f"{name}.csv", to_csv(table), overwrite=True)
    parts = ["# The Attention Graphs paper, reproduced\n", summary_page(tables).markdown()]
    parts += [f"## {title}\n\n{page.markdown()}" for title, page in table_pages(tables).items() if page.rows]
    if figures:
        parts += ["## Figures\n"] + [f"![{name}](figures/{name}.png)\n" for name in figures]
    write_text(folder / "reproduction.md", "\n".join(parts), overwrite=True)
