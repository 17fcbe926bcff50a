"""The arrays in a file or a nest of lists, by name. They are read a slice at a time, and never unpickled."""

import json
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy import sparse

from attngraph_store.hdf5.opening import open_to_read
from attngraph_store.support.arrays import as_array
from attngraph_store.support.errors import AttngraphError, UsageError
from attngraph_store.support.resources import require_disk

_SAFETENSORS_TYPES = {"BOOL": "?", "BF16": "<u2"} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "FIU" for size in (1, 2, 4, 8)
}


@dataclass(frozen=True)
class Array:
    """An array in a file or in memory, read in parts.

    `kind` is NumPy's letter for the type. `read` takes an index of whole numbers and slices.

    Of a sparse array, `read_sparse` gives the square matrix at an index of the axes before the last two.
    """

    shape: tuple[int, ...]
    kind: str
    read: Callable[[Any], np.ndarray]
    read_sparse: Callable[[tuple[int, ...]], sparse.csr_array] | None = None


def arrays_in(value: Any, name: str = "") -> Iterator[tuple[str, Array]]:
    """Of a path, an array, a torch tensor, or lists and dicts of those. Names join the keys with dots."""
    if isinstance(value, Path):
        if value.suffix.lower() in (".pt", ".pth"):
            raise UsageError(
                f"reading {value} needs torch, which netsci does not use: pass "
                f"torch.load({str(value)!r}, weights_only=True) in its place, or run attngraph import"
            )
        if value.suffix.lower() not in _READERS:
            raise UsageError(
                f"cannot import {value}: the types are {', '.join(_READERS)}, and for the command .pt"
            )
        try:
            value.open("rb").close()
            inner = list(_READERS[value.suffix.lower()](value))
        except OSError as error:
            raise AttngraphError(f"cannot read {value}: {error.strerror or error}") from error
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise AttngraphError(
                f"{value} is damaged, or not a {value.suffix} of plain arrays ({error})"
            ) from error
        yield from ((_joined(name, key), array) for key, array in inner)
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from arrays_in(item, _joined(name, str(key)))
    elif hasattr(value, "detach") and "sparse" in str(value.layout) and value.ndim > 1:
        entries = value.detach().to_sparse_coo().coalesce()
        weights, places = as_array(entries.values()), tuple(as_array(entries.indices()))
        yield name, _sparse(sparse.coo_array((weights, places), tuple(value.shape)))
    elif hasattr(value, "detach"):
        kind = "f" if value.is_floating_point() else "i"
        yield name, Array(tuple(value.shape), kind, lambda key: as_array(value[key]))
    elif isinstance(value, np.ndarray):
        yield name, Array(value.shape, value.dtype.kind, value.__getitem__)
    elif sparse.issparse(value):
        yield name, _sparse(sparse.coo_array(value))


def _sparse(array: sparse.coo_array) -> Array:
    @lru_cache(1)
    def read_sparse(leading: tuple[int, ...]) -> sparse.csr_array:
        chosen = np.ones(array.nnz, bool)
        for places, place in zip(array.coords, leading, strict=False):
            chosen &= places == place
        pairs = tuple(places[chosen] for places in array.coords[-2:])
        return sparse.csr_array((array.data[chosen], pairs), array.shape[-2:])

    def read(key: Any) -> np.ndarray:
        if key is Ellipsis:
            return array.toarray()
        count = array.ndim - 2
        return read_sparse(key[:count])[key[count:]].toarray()

    return Array(array.shape, array.dtype.kind, read, read_sparse)


def _joined(outer: str, inner: str) -> str:
    return f"{outer}.{inner}" if outer and inner else outer or inner


def _mapped(file: Any, offset: int, shape: tuple[int, ...], dtype: np.dtype, order: Any = "C") -> Array:
    """Mapped anew for each slice, or the pages that were read would pile up as the process's memory."""

    def read(key: Any) -> np.ndarray:
        return np.array(np.memmap(file, dtype, "r", offset, shape, order)[key])

    if 0 in shape:
        return Array(shape, dtype.kind, np.empty(shape, dtype).__getitem__)
    np.memmap(file, dtype, "r", offset, shape, order)  # raises if the file is too short
    return Array(shape, dtype.kind, read)


def _npy_in(file: Any) -> Array | None:
    """None for an array of Python objects."""
    is_first = np.lib.format.read_magic(file) == (1, 0)
    header = np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
    shape, by_column, dtype = header(file)
    return None if dtype.hasobject else _mapped(file, file.tell(), shape, dtype, "F" if by_column else "C")


def _npy(path: Path) -> Iterator[tuple[str, Array]]:
    if (array := _npy_in(path.open("rb"))) is None:
        raise AttngraphError(
            f"{path} holds pickled objects, which are not read: save the layers with np.savez"
        )
    yield "", array


def _npz(path: Path) -> Iterator[tuple[str, Array]]:
    with zipfile.ZipFile(path) as archive:
        if {"format.npy", "shape.npy", "data.npy"} <= set(archive.namelist()):
            yield from arrays_in(sparse.load_npz(path))
            return
        size = sum(member.file_size for member in archive.infolist())
        require_disk(size, Path(tempfile.gettempdir()), f"unpacking {path}", "set TMPDIR to a larger disk")
        unpacked = tempfile.TemporaryFile()  # noqa: SIM115
        for member in archive.namelist():
            start = unpacked.seek(0, 2)
            shutil.copyfileobj(archive.open(member), unpacked)
            unpacked.seek(start)
            if (array := _npy_in(unpacked)) is not None:
                yield member.removesuffix(".npy"), array


def _hdf5(path: Path) -> Iterator[tuple[str, Array]]:
    file, found = open_to_read(path), dict[str, Any]()
    if np.array_equal(file.attrs.get("format"), b"attngraph"):
        raise UsageError(f"{path} is a run file already")
    file.visititems(found.__setitem__)  # it follows no soft or external link
    for name, dataset in found.items():
        if isinstance(dataset, h5py.Dataset) and dataset.shape:
            if dataset.is_virtual or dataset.external:
                raise AttngraphError(f"{name} in {path} is stored in other files: copy it into one")
            yield name, Array(dataset.shape, dataset.dtype.kind, dataset.__getitem__)


def _safetensors(path: Path) -> Iterator[tuple[str, Array]]:
    """The safetensors package cannot give bfloat16 without torch, and its header is plain JSON."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = dict(json.loads(file.read(min(length, path.stat().st_size))))
    header.pop("__metadata__", None)
    for name, entry in header.items():
        dtype = np.dtype(_SAFETENSORS_TYPES[entry["dtype"]])
        array = _mapped(path, 8 + length + entry["data_offsets"][0], tuple(entry["shape"]), dtype)
        yield name, _from_bfloat16(array) if entry["dtype"] == "BF16" else array


def _from_bfloat16(bits: Array) -> Array:
    return Array(bits.shape, "f", lambda key: (bits.read(key).astype(np.uint32) << 16).view(np.float32))


_READERS = {".npy": _npy, ".npz": _npz, ".h5": _hdf5, ".hdf5": _hdf5, ".safetensors": _safetensors}
