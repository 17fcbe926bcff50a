"""What was released keeps working. Lines may be added to promises.txt, and never changed or removed."""

import dataclasses
import inspect
from pathlib import Path

import typer.main

import attention_capture
import netsci
from attngraph_cli.main import app
from netsci.catalog import FAMILIES


def of_callable(name, function):
    yield name
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        position = f"{place}: " if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else ""
        yield f"{name}({position}{parameter.name}{default})"
    result = getattr(function, "__annotations__", {}).get("return")
    if dataclasses.is_dataclass(result):
        fields = [field.name for field in dataclasses.fields(result)]
        documented = [member for member in vars(result) if f" {member}: " in result.__doc__]  # properties too
        yield from (f"{name}().{field}" for field in (*fields, *documented) if not field.startswith("_"))


def python_names():
    for package in (netsci, attention_capture):
        for name in package.__all__:
            value, name = getattr(package, name), f"{package.__name__}.{name}"
            if value in MADE_BY_USERS or not inspect.isclass(value):
                yield from of_callable(name, value)
            yield name
            for member in PUBLIC_MEMBERS.get(name.partition(".")[2], "").split():
                found = getattr(value, member, None) or value.__dataclass_fields__[member]
                yield from of_callable(f"{name}.{member}", found) if callable(found) else [f"{name}.{member}"]
    graph = netsci.from_arrays([[[1]]]).graph()
    for member in ("margins", "storage", "origin"):
        yield from (f"netsci.AttentionGraph.{member}.{field}" for field in vars(getattr(graph, member)))


MADE_BY_USERS = (
    attention_capture.Tracker,
    attention_capture.Adapter,
    attention_capture.Config,
    attention_capture.Dataset,
)
PUBLIC_MEMBERS = {
    "Run": "graph to_igraph export save size samples layers heads stacks provenance sample_data verification"
    " show effects explanation recorded",
    "Explanation": "heads nodes edges",
    "AttentionGraph": " ".join(name for name in dir(netsci.AttentionGraph) if not name.startswith("_")),
    "Circuit": "to_igraph export",
    "Comparison": "too_few_seeds",
    "Verification": "nearest trusted",
    "Recording": "layers left_out save replay",
    "RebuiltModel": "predict influence",
    "Outcome": "path status error",
    "Dataset": "size classes split",
    "GraphSet": "from_pyg name samples recipe split",
}


def flags():
    for name, command in typer.main.get_command(app).commands.items():
        for parameter in command.params:
            default = (
                "" if parameter.default in (None, False) or parameter.required else f" = {parameter.default}"
            )
            yield from (
                f"attngraph {name} {flag}{default}" for flag in parameter.opts + parameter.secondary_opts
            )


def columns():
    folder = Path(__file__).parent / "version1"
    run, other, many = (netsci.load(folder / f"{name}.h5") for name in ("dense", "sparse", "many"))
    exported = run.graph().to_igraph()
    tables = {
        "report": netsci.metrics(run, only=FAMILIES, permutations=1),
        **{
            f"report --by {by}": netsci.metrics(many, by=by, only="self_loops")
            for by in ("head", "sample", "config")
        },
        "nodes": netsci.node_table(run.graph()),
        "stability": netsci.stability(run),
        "compare": netsci.compare(run, other, only="self_loops").differences,
        "knockouts": run.verification.knockouts,
        "influence": run.verification.influence,
        "routes": netsci.routes(run, 0, 0),
        "layers": netsci.persistence(run).by_layer,
        "layers --lifetimes": netsci.persistence(run).lifetimes,
        "recover": netsci.head_recovery(run).heads,
        "unrolled nodes": run.to_igraph().vs.attributes(),
        "unrolled edges": run.to_igraph().es.attributes(),
        "exported nodes": exported.vs.attributes(),
        "exported edges": exported.es.attributes(),
        "exported graph": exported.attributes(),
    }
    for table, names in tables.items():
        yield from (f"{table}: {n}" for n in names if "--by" not in table or n not in tables["report"])


def offered():
    return sorted({*python_names(), *flags(), *columns()})


def test_the_public_names_flags_and_columns_are_the_promised_ones():
    promised, present = set(Path(__file__).with_name("promises.txt").read_text().splitlines()), set(offered())
    assert sorted(promised - present) == [], "these were released, so they must stay"
    assert sorted(present - promised) == [], "these are new: add them to promises.txt, or make them private"


if __name__ == "__main__":  # python tests/release/test_promises.py adds what is new
    path = Path(__file__).with_name("promises.txt")
    path.write_text("".join(f"{line}\n" for line in sorted({*path.read_text().splitlines(), *offered()})))
