"""The table in docs/reference/architectures.md says what recording each architecture gives."""

from pathlib import Path

import pytest
from own.architectures.table import ARCHITECTURES, result_of

PAGE = Path(__file__).parents[2] / "docs/reference/architectures.md"
TABLE = next(block for block in PAGE.read_text().split("\n\n") if block.startswith("| Library"))
ROWS = [row.strip("| ").split(" | ") for row in TABLE.splitlines()[2:]]
DOCUMENTED = {(library, name): result for library, result, names in ROWS for name in names.split("; ")}


@pytest.mark.parametrize(("library", "name"), ARCHITECTURES)
def test_the_weights_are_the_models_own_or_the_refusal_is_the_documented_one(library, name):
    assert result_of(library, name) == DOCUMENTED[library, name]


def test_the_page_names_no_others():
    assert DOCUMENTED.keys() == ARCHITECTURES.keys()
