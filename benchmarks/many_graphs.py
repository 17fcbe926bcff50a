"""Reports on many heads and samples, against the first release: time, and that the numbers are the same."""

import json

from .measuring import attngraph, measure, show
from .release import FirstRelease

CHEAP = ("--only", "centrality,self_loops,patterns")
REPEATS = 3


def run(folder):
    folder, release = folder.absolute(), FirstRelease(folder)
    short = _texts(release.measure, folder / "released-100x32.h5", 100, 32)
    long = _texts(release.measure, folder / "released-1x1024.h5", 1, 1024)
    molecules = folder / "mutagenicity" / "mutagenicity-sat-2L8H-seed0.h5"
    if not molecules.exists():
        options = ("--variant", "sat", "--epochs", 2, "--split", "all", "-o", molecules.parent)
        release.measure("attngraph_cli", "capture", "mutagenicity", *options)
    work = {
        "100 texts of 32 tokens, by head, three cheap families": (short, "--by", "head", *CHEAP),
        "100 texts of 32 tokens, by head": (short, "--by", "head"),
        "one text of 1,024 tokens, by head": (long, "--by", "head"),
        "4,337 molecules": (molecules,),
    }
    rows = []
    for name, arguments in work.items():
        command = ("attngraph_cli", "report", *arguments, "--format", "json")
        before = release.measure(*command)
        now = sorted((measure(*command) for _ in range(REPEATS)), key=lambda cost: cost.seconds)[REPEATS // 2]
        speed, difference = before.seconds / now.seconds, _largest_difference(before.output, now.output)
        rows.append([name, before, now, f"{speed:.1f}x", f"{difference:.0e}"])
    headings = ["report on", "first release", f"now, median of {REPEATS}", "speed-up", "largest difference"]
    show("Many graphs", headings, rows)


def memory(folder):
    """The attention of 100 real texts, many times over, since recording them all would take far longer."""
    texts, rows = _texts(measure, folder / "texts-100x32.h5", 100, 32), []
    for copies in (10, 100):
        path = folder / f"texts-{100 * copies}x32.h5"
        if not path.exists():
            measure("benchmarks.repeated", texts, path, copies)
        rows.append([f"{100 * copies:,}", attngraph("report", path, "--by", "head", *CHEAP)])
    show(
        "Memory by the number of texts", ["texts of 32 tokens", "report by head, three cheap families"], rows
    )


def _texts(measured_by, path, texts, tokens):
    if not path.exists():
        measured_by("benchmarks.texts", path, texts, tokens)
    return path


def _largest_difference(before, now):
    """Over the first release's numbers. Its text and its nulls must be there as they were."""
    largest = 0
    for old, new in zip(json.loads(before), json.loads(now), strict=True):
        for name, value in old.items():
            if isinstance(value, float) and new[name] is not None:
                largest = max(largest, abs(new[name] - value))
            elif new[name] != value and name != "notes":
                raise SystemExit(f"{name} was {value!r} and is now {new[name]!r}")
    return largest
