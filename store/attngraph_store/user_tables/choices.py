"""What a user says of their tables, where the tables themselves do not tell."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..support.errors import UsageError


@dataclass(frozen=True)
class TableChoices:
    """None leaves a choice to the usual names and forms."""

    id_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    feature_columns: Sequence[str] | None = None
    edge_columns: Sequence[str] | None = None
    unlabelled: Sequence[str] | None = None
    decimal: str | None = None

    @classmethod
    def of(cls, **given: Any) -> "TableChoices":
        """Checked. A list may be given as text with commas between."""
        for name in ("feature_columns", "edge_columns", "unlabelled"):
            if given.get(name) is not None:
                given[name] = _listed(given[name])
        choices = cls(**given)
        if choices.decimal not in (None, ".", ","):
            raise UsageError(f"the decimal mark is '.' or ',', not {choices.decimal!r}")
        ends = choices.edge_columns
        if ends is not None and (len(ends) != 2 or ends[0] == ends[1]):
            raise UsageError("`edge_columns=` takes two names, as in source,target")
        return choices

    def refuse_all_but(self, usable: Sequence[str], reason: str) -> None:
        """A choice that has no effect would hide a slip."""
        for name, value in vars(self).items():
            if value is not None and name not in usable:
                raise UsageError(f"`{name}=` does not apply: {reason}")


def _listed(value: Any) -> tuple[str, ...]:
    items = value if isinstance(value, Sequence) and not isinstance(value, str) else str(value).split(",")
    return tuple(str(item).strip() for item in items if str(item).strip())
