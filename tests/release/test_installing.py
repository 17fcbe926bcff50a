"""A wheel and a git URL each install all that the first tutorial needs, outside the checkout."""

import os
import shutil
import subprocess
import sys

import pytest
from commands.test_docs import ROOT, examples_of

SOURCES = ("attention_capture", "netsci", "store", "cli")
FILES = ("pyproject.toml", "README.md", "LICENSE", ".gitignore")


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", *arguments, "--quiet", "--no-deps"], check=True)


def wheel(folder):
    pip("wheel", ROOT, "--wheel-dir", folder)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """Of a copy, so that what is not yet committed is tested too."""
    for name in SOURCES:
        shutil.copytree(ROOT / name, folder / name)
    for name in FILES:
        shutil.copy(ROOT / name, folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "--message", "All"]):
        subprocess.run([*git, *command], cwd=folder, check=True, capture_output=True)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_first_tutorial_runs_from_an_installation(source, tmp_path):
    target = tmp_path / "installed"
    pip("install", source(tmp_path / "source"), "--target", target)
    environment = os.environ | {"PYTHONPATH": str(target), "PATH": f"{target / 'bin'}:{os.environ['PATH']}"}
    examples = examples_of("docs/tutorials/graph-transformer.md")
    shell, python = ("".join(code for kind, code in examples if kind == own) for own in ("sh", "python"))
    python += "import attention_capture, attngraph_cli, attngraph_store\n"
    python += "for each in (netsci, attention_capture, attngraph_cli, attngraph_store):\n"
    python += f"    assert each.__file__.startswith({str(target)!r})"
    for command in (["bash", "-ec", shell], [sys.executable, "-c", python]):
        subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    assert min((tmp_path / name).stat().st_size for name in ("attention.pdf", "run.html")) > 10_000
