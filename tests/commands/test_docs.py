"""The manual's examples run, and its references are whole. `make site` checks the links within it."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import matplotlib  # noqa: F401  # or a command, run in this process, would import igraph without it
import pytest
import typer.main

import attention_capture
import netsci
from attngraph_cli.main import app
from netsci.catalog import FAMILIES
from netsci.measures import columns_of

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))]
SETUP = "docs/how-to/index.md"  # it makes the runs that other pages use


def text_of(page):
    return (ROOT / page).read_text("utf-8")


def examples_of(page, languages="sh|python"):
    return re.findall(rf"```({languages})\n(.*?)```", text_of(page), re.DOTALL)


def commands_in(code):
    return [shlex.split(line, comments=True) for line in re.findall(r"^attngraph (.*)", code, re.MULTILINE)]


def write_files_of(page):
    """Those that the reader is told to save."""
    for _, code in examples_of(page):
        if name := re.match(r"# (\w+\.py)\n", code):
            Path(name[1]).write_text(code)


def follow(page, attngraph):
    """As a reader does, from top to bottom in one Python session. Gives that session's names."""
    names = {}
    write_files_of(page)
    for language, code in examples_of(page):
        if language == "python":
            exec(code, names)
        for arguments in commands_in(code):
            done = attngraph(*arguments, *(["--jobs", 1] if arguments[0] in ("report", "compare") else []))
            assert done.status == 0, f"{arguments}: {done.err}"
    return names


@pytest.fixture(autouse=True)
def readers_files_can_be_imported(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)


@pytest.fixture(scope="module")
def shared_runs(data_root, tmp_path_factory):
    folder, [(_, code)] = tmp_path_factory.mktemp("guides"), examples_of(SETUP)
    subprocess.run([sys.executable, "-m", "attngraph_cli", *commands_in(code)[0]], cwd=folder, check=True)
    return folder / "runs"


GUIDES = [page for page in PAGES if page != SETUP and not re.search("tutorials|contributors", page)]


@pytest.mark.parametrize("page", [page for page in GUIDES if examples_of(page)])
def test_the_examples_run(attngraph, shared_runs, page):
    shutil.copytree(shared_runs, "runs")
    write_files_of("docs/tutorials/training.md")
    follow(page, attngraph)


def test_the_first_tutorial_finds_the_planted_classes_with_the_bias_alone(attngraph):
    panels = follow("docs/tutorials/graph-transformer.md", attngraph)["panels"]
    of_bias, of_dlb, of_dl = (netsci.communities(graph).label_nmi for graph in panels.values())
    assert of_dl < 0.5 < of_dlb < of_bias + 0.1
    assert Path("attention.pdf").stat().st_size > 10_000


def test_the_second_tutorial_finds_a_circuit_where_attention_finds_none(attngraph, data_root):
    circuit = follow("docs/tutorials/circuit.md", attngraph)["circuit"]
    assert circuit.restored > 0.7 and circuit.share_of_edges < 0.03
    assert circuit.curve.attention[circuit.curve.share_of_edges < 0.03].abs().max() < 0.05
    assert Path("circuit.pdf").stat().st_size > 10_000


def test_the_third_tutorial_grows_an_induction_head_in_every_seed(attngraph):
    table = follow("docs/tutorials/training.md", attngraph)["table"]
    strongest = table.groupby(["epoch", "seed"]).induction_share.max()
    assert strongest[0].max() < 0.2 and strongest[400].min() > 0.5
    assert Path("induction.pdf").stat().st_size > 10_000


def test_the_examples_that_are_not_run_use_real_flags():
    commands = typer.main.get_command(app).commands
    lines = [line for page in PAGES for _, code in examples_of(page, "bash") for line in commands_in(code)]
    assert lines
    for name, *arguments in lines:
        flags = {flag for parameter in commands[name].params for flag in parameter.opts}
        assert {word for word in arguments if word.startswith("-")} <= flags


def test_the_examples_for_contributors_print_what_their_pages_say(capsys):
    for page in ("docs/contributors/tracer.md", "docs/contributors/index.md"):
        [(_, code)] = examples_of(page)
        exec(code, {})
        *steps, last = capsys.readouterr().out.splitlines()
        assert f"# {last}\n" in code
        for step in steps:
            name, shape, places = re.match(r"(\w+) (\(.*?\)) \[(.*)\]", step).groups()
            assert f"| `{name}` | {shape} | {places.replace('), (', ') and (')} |" in text_of(page)


def test_every_column_is_defined():
    quoted = "|".join(set(re.findall(r"`(\w+)`", text_of("docs/reference/measures.md"))))
    in_parts = rf"knockout_({quoted})_({quoted})|(influence|readout)_({quoted})_({quoted})"
    names = [column.name for column in columns_of(FAMILIES)]
    assert [name for name in names if not re.fullmatch(f"{quoted}|{in_parts}", name)] == []


def test_the_api_reference_has_every_public_name():
    listed = re.findall(r"^\.\. auto\w+:: \w+\.(\w+)$", text_of("docs/reference/python.md"), re.MULTILINE)
    assert sorted(listed) == sorted({*netsci.__all__, *attention_capture.__all__})


def test_the_command_reference_is_current():
    written = runpy.run_path(str(ROOT / "docs/write_commands.py"))["page"]()
    # Word for word, so defaults and help count. Where lines break is up to typer's version.
    assert "".join(text_of("docs/reference/commands.md").split()) == "".join(written.split()), "run make docs"


def test_the_readmes_links_lead_somewhere():
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of("README.md")):
        assert (ROOT / file).exists(), file
        assert not heading or f"# {heading}\n".replace("-", " ") in text_of(file).lower().replace("-", " ")


def test_the_citation_and_the_command_name_this_version(attngraph):
    assert attngraph("--version").out == f"attngraph {version('attngraph')}\n"
    assert f"\nversion: {version('attngraph')}\n" in text_of("CITATION.cff")
