"""The manual's examples run, in the order in which a reader meets them."""

import re
import shlex
from pathlib import Path

from netsci.measures import FAMILIES

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", "docs/training.md", "docs/analysis.md", "docs/format.md"]


def test_the_examples_run(attngraph, data_root):
    ran = 0
    for page in PAGES:
        for language, code in re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
            if language == "python":
                exec(code, {})
            for line in re.findall(r"^attngraph (.*)", code, re.MULTILINE):
                arguments = shlex.split(line, comments=True)
                done = attngraph(*arguments, *["--jobs", 1] * (arguments[0] == "report"))
                assert done.status == 0, f"{page}: {line}: {done.err}"
                ran += 1
    assert ran > 10


def test_every_column_is_defined():
    page = (ROOT / "docs/measures.md").read_text()
    assert [
        column.name for family in FAMILIES.values() for column in family if f"`{column.name}`" not in page
    ] == []
