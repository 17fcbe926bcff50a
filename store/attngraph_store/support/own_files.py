"""For commands that are meant to be run again: replace what they wrote before, and nothing else."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from .atomic import require_place, write_text

_LEDGER = ".attngraph-outputs"  # in the folder; a line for each file that we wrote, with its digest


def require_own(folder: Path, names: Sequence[str], *, overwrite: bool) -> None:
    """Refuse if one of these files is there, and is not as we left it."""
    written = _ledger(folder)
    for name in names:
        require_place(folder / name, overwrite=overwrite or _entry(folder, name) in written)


@contextmanager
def replacing_own(folder: Path, names: Sequence[str], *, overwrite: bool) -> Iterator[None]:
    """Within it, these files may be written, replaced or removed."""
    require_own(folder, names, overwrite=overwrite)
    written = _ledger(folder)
    others = {_entry(folder, name) for name in names} - written  # still the user's, if we stop early
    try:
        yield
        others = set()
    finally:
        kept = {entry for entry in written if entry.partition(" ")[2] not in names}
        entries = kept | {_entry(folder, name) for name in names} - others - {""}
        if entries != written:
            write_text(folder / _LEDGER, "".join(f"{entry}\n" for entry in sorted(entries)), overwrite=True)


def _ledger(folder: Path) -> set[str]:
    return set(_contents(folder / _LEDGER).decode(errors="replace").splitlines()) - {""}


def _entry(folder: Path, name: str) -> str:
    """Empty if there is no such file."""
    contents = _contents(folder / name)
    return f"{hashlib.sha256(contents).hexdigest()} {name}" if contents else ""


def _contents(path: Path) -> bytes:
    """What cannot be read is not ours, and `require_place` then says what is wrong with it."""
    try:
        return path.read_bytes()
    except OSError:
        return b""
