"""Fetch the files that a benchmark lacks, and check it against its published counts.

PyG's and OGB's own downloads delete folders, accept a transfer that was cut off and ask questions, so they
are never used. Here a file that was already there is neither replaced nor removed.
"""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import IO, TypeVar

import requests
from tqdm import tqdm

from attngraph_store.support.atomic import atomic_file, require_writable
from attngraph_store.support.errors import AttngraphError, TooLargeError, one_line
from attngraph_store.support.progress import log

from .dataset import Dataset
from .sets import SetOfGraphs

Data = TypeVar("Data", bound=Dataset | SetOfGraphs)

_SECONDS_OF_SILENCE = 30


@dataclass(frozen=True)
class Download:
    """Some `files` to fetch from under `url`, or from the folder `inside` the zip archive at `url`."""

    url: str
    files: Sequence[str]
    inside: str | None = None

    def __str__(self) -> str:
        if self.inside is None:
            return f"{', '.join(self.files)} (from {self.url}/)"
        place = f"the folder {self.inside} of " if self.inside else ""
        return f"{', '.join(self.files)} (from {place}the archive {self.url})"


@dataclass(frozen=True)
class Counts:
    """What a benchmark's authors publish of it. Edges count once for each direction. None is not checked."""

    nodes: int | None = None
    edges: int | None = None
    features: int | None = None
    classes: int | None = None
    graphs: int | None = None


class _TransferError(Exception):
    """Why a download is of no use."""


def load_published(
    name: str, folder: Path, downloads: Sequence[Download], read: Callable[[], Data], published: Counts
) -> Data:
    """`read()`, once `folder` holds the files of `downloads`. What was fetched goes again if it is wrong."""
    lacking = [
        replace(d, files=[file for file in d.files if not (folder / file).exists()]) for d in downloads
    ]
    lacking = [download for download in lacking if download.files]
    fetched = _fetch_all(name, folder, lacking)
    try:
        data = read()
    except (MemoryError, TooLargeError, ModuleNotFoundError):
        raise
    except Exception as error:  # a damaged file fails in any way that its parser happens to
        if _is_the_systems_fault(error):
            raise AttngraphError(f"cannot load {name} from {folder}: {error}") from error
        raise _refusal(name, folder, downloads, fetched, f"cannot be read ({one_line(error)})") from error
    found = _counts_of(data)
    if not fetched and published.graphs not in (None, found.graphs):  # a subset, made on purpose
        log.warning(
            "%s in %s has %d graphs, and the published set has %d, so its scores are not the benchmark's",
            *(name, folder, found.graphs, published.graphs),
        )
    elif differences := _differences(found, published):
        raise _refusal(name, folder, downloads, fetched, f"has {differences}")
    return data


def _is_the_systems_fault(error: Exception) -> bool:
    """As a full disk is. The files may be sound then, so what was fetched stays."""
    cause = error.__cause__ if isinstance(error, AttngraphError) else error
    return isinstance(cause, OSError) and cause.errno is not None


def _counts_of(data: Dataset | SetOfGraphs) -> Counts:
    if isinstance(data, Dataset):
        return Counts(data.size, data.edges.shape[1], data.features.shape[1], data.classes)
    return Counts(int(data.offsets[-1]), data.edge_count, graphs=data.samples)


def _differences(found: Counts, published: Counts) -> str:
    return " and ".join(
        f"{getattr(found, what)} {what} where {count} are published"
        for what, count in asdict(published).items()
        if count not in (None, getattr(found, what))
    )


def _refusal(
    name: str, folder: Path, downloads: Sequence[Download], fetched: list[Path], fault: str
) -> AttngraphError:
    _remove(fetched)
    if not fetched:
        remedy = "Its files were left alone: move them away to download them again, or replace them with"
    elif len(fetched) < sum(len(download.files) for download in downloads):
        remedy = "Only the new download was removed, and the fault may lie in the older files. It needs"
    else:
        remedy = "The download was removed: try again, or put there"
    return AttngraphError(f"{name} in {folder} {fault}. {remedy} {' and '.join(map(str, downloads))}")


def _remove(paths: Sequence[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)


def _fetch_all(name: str, folder: Path, downloads: Sequence[Download]) -> list[Path]:
    """All of the files or none, since a part could not be checked."""
    fetched: list[Path] = []
    try:
        for download in downloads:
            require_writable(folder / download.files[0])
            for file, content in _contents(download, folder):
                if not (folder / file).exists():  # another process may be fetching it too
                    with atomic_file(folder / file, overwrite=True) as saved:
                        shutil.copyfileobj(content, saved)
                    fetched.append(folder / file)
    except (_TransferError, AttngraphError, OSError, zipfile.BadZipFile, zlib.error) as error:
        _remove(fetched)
        raise AttngraphError(
            f"{name} could not be downloaded ({_cause(error)}): put {' and '.join(map(str, downloads))} "
            f"in {folder}, or name another folder with `data_root=`"
        ) from error
    except BaseException:
        _remove(fetched)
        raise
    return fetched


def _contents(download: Download, folder: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """Each file, once all of it has arrived. Until then it has no name, so a kill leaves nothing behind."""
    folder.mkdir(parents=True, exist_ok=True)
    if download.inside is None:
        for file in download.files:
            with tempfile.TemporaryFile(dir=folder) as content:
                _transfer(f"{download.url}/{file}", content)
                yield file, content
        return
    with tempfile.TemporaryFile(dir=folder) as content:
        _transfer(download.url, content)
        with zipfile.ZipFile(content) as archive:
            for file in download.files:
                member = f"{download.inside}/{file}".lstrip("/")
                if member not in archive.namelist():
                    raise _TransferError(f"the archive has no {member}")
                with archive.open(member) as unpacked:
                    yield file, unpacked


def _transfer(url: str, content: IO[bytes]) -> None:
    """requests checks the certificate, and that as many bytes come as were announced."""
    with requests.get(url, stream=True, timeout=_SECONDS_OF_SILENCE) as response:
        response.raise_for_status()
        steps = [step.url for step in (*response.history, response)]
        if url.startswith("https:") and not all(step.startswith("https:") for step in steps):
            raise _TransferError(f"{url} leads to an address without a certificate")
        log.info("downloading %s", url)
        size = None
        with suppress(KeyError, ValueError):
            size = int(response.headers["Content-Length"])
        with tqdm(total=size, unit="B", unit_scale=True, leave=False, delay=1, disable=None) as bar:
            for chunk in response.iter_content(2**20):
                bar.update(content.write(chunk))
    content.seek(0)


def _cause(error: Exception) -> str:
    """requests' own messages nest three exceptions."""
    if isinstance(error, requests.exceptions.SSLError):
        return "the server's certificate could not be verified"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the transfer was cut off"
    if isinstance(error, requests.ConnectionError | requests.Timeout):
        return "the server does not answer"
    if isinstance(error, zipfile.BadZipFile | zlib.error):
        return "what came is not a whole zip archive"
    return str(error)
