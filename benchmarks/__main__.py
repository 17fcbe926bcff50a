"""Print the docs' measured tables. Datasets come from $ATTNGRAPH_DATA, or are downloaded."""

import argparse
import compileall
import multiprocessing
import tempfile
from pathlib import Path
from pkgutil import resolve_name

PARTS = {
    "training": "training:run",
    "analysis": "analysis:run",
    "many": "many_graphs:run",
    "long-reports": "long_reports:run",
    "memory": "many_graphs:memory",
    "notebook": "notebook:run",
    "storage": "storage:run",
    "recording": "recording:run",
    "room": "room:run",
    "sparse": "sparse_run:run",
    "capture": "scale:capture",
    "growth": "scale:growth",
    "sampled": "scale:sampled",
    "sets": "graph_sets:run",
    "large-sets": "large_sets:run",
    "names": "function_names:run",
    "claims": "claims:run",
    "fitted-graphs": "fitted:graphs",
    "fitted-sets": "fitted:graph_tasks",
    "fitted-texts": "fitted:language_models",
    "verify": "fitted:duration",
    "calibration": "calibration:run",
    "calibration-nulls": "calibration:run_nulls",
    "structure": "structure:run",
    "structure-cost": "structure:cost",
    "calibration-verify": "calibration_verify:run",
    "effects": "effects:gpt2",
    "closed-states": "effects:closed_states",
    "estimators": "estimators:run",
    "mutagens": "mutagens:run",
    "flow": "flow:influence",
    "flow-cost": "flow:cost",
    "onsets": "onsets:run",
    "roles": "roles:run",
    "needle": "needle:run",
    "gpt2-sink": "sinks:gpt2",
    "vit-tokens": "sinks:vit",
}


def run_part(part, folder):
    resolve_name(f"benchmarks.{PARTS[part]}")(folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the run files here")
    arguments = parser.parse_args()
    for package in ("attention_capture", "cli", "netsci", "store"):  # as pip does, and did for the baselines
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        for part in arguments.only:
            # A process each: the memory that one part took would count toward the commands of the next.
            process = multiprocessing.get_context("fork").Process(
                target=run_part, args=(part, arguments.keep or Path(scratch))
            )
            process.start()
            process.join()
            if process.exitcode:
                raise SystemExit(f"{part} failed")
