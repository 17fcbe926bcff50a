"""Each row of the table in docs/architectures.md is what recording that architecture gives."""

from pathlib import Path

import pytest
from own.architectures.table import ARCHITECTURES, row

PAGE = Path(__file__).parents[2] / "docs/architectures.md"
TABLE = next(block for block in PAGE.read_text().split("\n\n") if block.startswith("| Library"))
ROWS = TABLE.splitlines()[2:]


@pytest.mark.parametrize(("library", "name"), ARCHITECTURES)
def test_the_weights_are_the_models_own_or_the_refusal_is_the_documented_one(library, name):
    assert row(library, name) in ROWS


def test_the_page_has_no_other_rows():
    assert len(ROWS) == len(ARCHITECTURES) >= 40
