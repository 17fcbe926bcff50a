"""Read a benchmark's raw files with PyG's class for it, but with our own download and cache."""

import hashlib
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, suppress
from io import StringIO
from pathlib import Path
from typing import Any

import torch_geometric

from ..seeding import in_float32
from .downloads import Counts, Data, Download, load_published

_CACHE = "attngraph-cache"


def load_with_pyg(
    name: str,
    source: Any,
    raw: Path,
    downloads: Sequence[Download],
    published: Counts,
    convert: Callable[[Callable[..., Any]], Data],
) -> Data:
    """`convert` is given the PyG class `source` as a function of its arguments after the root."""

    def read_through(processed: Path) -> Data:
        # With `download` in place, PyG would empty the raw folder if it missed a file.
        members = {"raw_dir": str(raw), "processed_dir": str(processed), "download": lambda self: None}
        reader = type(source.__name__, (source,), members)
        with redirect_stderr(StringIO()), in_float32():  # PyG narrates each step
            return convert(lambda *arguments, **options: reader(str(raw.parent), *arguments, **options))

    def read() -> Data:
        files = [raw / file for download in downloads for file in download.files]
        return _cached(read_through, raw.parent / _CACHE / _key_of(files))

    return load_published(name, raw, downloads, read, published)


def _key_of(files: Sequence[Path]) -> str:
    """PyG's own processed/ folder outlives the files that it was made of, so it is not used."""
    key = hashlib.sha256(torch_geometric.__version__.encode())
    for path in files:
        with path.open("rb") as file:
            key.update(hashlib.file_digest(file, "sha256").digest())
    return key.hexdigest()[:16]


def _cached(read_through: Callable[[Path], Data], cache: Path) -> Data:
    """`read_through` fills a folder, or uses what it holds. The folder becomes `cache` once it is whole."""
    if cache.is_dir():
        with suppress(Exception):  # a damaged cache is made again, and any other fault shows again below
            return read_through(cache)
    for stale in cache.parent.glob("[0-9a-f]" * len(cache.name)):
        shutil.rmtree(stale, ignore_errors=True)
    try:
        cache.parent.mkdir(exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".", dir=cache.parent)
    except OSError:  # a read-only data root
        scratch = tempfile.TemporaryDirectory()
    with scratch:
        processed = Path(scratch.name) / "processed"
        data = read_through(processed)
        with suppress(OSError):  # read-only, or another process was faster
            processed.rename(cache)
    return data
