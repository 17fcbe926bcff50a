"""One row of the report."""

from dataclasses import dataclass, field
from typing import Any

MOST_NAMES = 10


@dataclass
class Row:
    """`reasons` says why a value is null or needs care, by column; `remarks` are about the whole row."""

    labels: dict[str, Any]
    values: dict[str, Any] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    estimated: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def flat(self) -> dict[str, Any]:
        values = {
            name: _listed(value) if isinstance(value, tuple) else value for name, value in self.values.items()
        }
        return self.labels | values | {"estimated": ", ".join(self.estimated), "notes": self._notes()}

    def _notes(self) -> str:
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.reasons.items():
            repeats_its_measure = (
                name.endswith("_prior") and self.reasons.get(name.removesuffix("_prior")) == reason
            )
            if not repeats_its_measure:
                by_reason.setdefault(reason, []).append(name)
        notes = [f"{', '.join(names)}: {reason}" for reason, names in by_reason.items()]
        return " | ".join(self.remarks + notes)


def _listed(names: tuple[str, ...]) -> str:
    text = ", ".join(names[:MOST_NAMES])
    return f"{text}, ..." if len(names) > MOST_NAMES else text
