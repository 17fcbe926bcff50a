"""An open run file: its manifest, and its arrays with every chunk checked as it is read."""

import hashlib
import json
import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from .errors import RunFileError, UsageError
from .schema import FORMAT_NAME, FORMAT_VERSION, Source


class RunFile:
    """A cheap handle that can be pickled; it opens the file again on the other side."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._absolute = path.absolute()
        with self.reading():
            self.manifest = self._read_manifest()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_hdf5"}

    def __contains__(self, name: str) -> bool:
        return name in self.manifest["arrays"]

    def array(self, name: str, shape: tuple[int | None, ...] | None = None) -> "StoredArray":
        """An array to slice later. In `shape`, None stands for any length."""
        array = StoredArray(self, name)
        if shape is not None and (
            len(shape) != len(array.shape)
            or any(want not in (None, have) for want, have in zip(shape, array.shape, strict=True))
        ):
            raise self.damaged(f"{name} has shape {array.shape} where {shape} is needed")
        return array

    def read(self, name: str) -> np.ndarray:
        values = self.array(name)[...]
        if self.manifest["arrays"][name].get("text"):
            return np.array(json.loads(values.tobytes()), dtype=object)
        return values

    def check(self) -> None:
        """Read every chunk of every array."""
        for name in self.manifest["arrays"]:
            self.array(name).check()

    def damaged(self, cause: str) -> RunFileError:
        return RunFileError(
            f"{self.path} is damaged ({cause}): copy it again, or delete it and capture it again"
        )

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Whatever HDF5 or a malformed manifest raises in here means that the file is damaged."""
        try:
            yield
        except (OSError, KeyError, IndexError, TypeError, ValueError, RuntimeError, UsageError) as error:
            raise self.damaged(str(error).splitlines()[0]) from error

    def dataset(self, name: str) -> h5py.Dataset:
        node = self._hdf5
        for part in name.split("/"):
            if not isinstance(node.get(part, getlink=True), h5py.HardLink):
                raise self.damaged(f"{name} is missing or is a link")
            node = node[part]
        if not isinstance(node, h5py.Dataset) or node.chunks is None or node.is_virtual or node.external:
            raise self.damaged(f"{name} is not a chunked array within the file")
        return node

    @cached_property
    def _hdf5(self) -> h5py.File:
        try:
            self._absolute.open("rb").close()
        except OSError as error:
            raise RunFileError(f"cannot read {self.path}: {error.strerror}") from error
        if not h5py.is_hdf5(self._absolute):
            raise RunFileError(f"{self.path} is not an attngraph run: it is not an HDF5 file")
        try:
            # Locking stays at its default, or the user could not open the file with h5py meanwhile.
            return h5py.File(self._absolute, "r", rdcc_nbytes=0)
        except OSError as error:
            if "unable to lock" in str(error):
                raise RunFileError(
                    f"cannot lock {self.path}: close the program that is changing it, or on a file system "
                    "without locks set HDF5_USE_FILE_LOCKING=FALSE"
                ) from error
            if "truncated" in str(error):
                raise RunFileError(f"{self.path} is truncated: copy or capture it again") from error
            raise

    def _read_manifest(self) -> dict[str, Any]:
        attributes = self._hdf5.attrs
        if "format" not in attributes or not np.array_equal(attributes["format"], FORMAT_NAME.encode()):
            raise RunFileError(f"{self.path} is an HDF5 file, but not an attngraph run")
        self.version = version = int(attributes["version"])
        if version > FORMAT_VERSION:
            raise RunFileError(
                f"{self.path} has format version {version} and this attngraph reads up to "
                f"{FORMAT_VERSION}: upgrade attngraph"
            )
        if version < 1:
            raise self.damaged(f"there is no format version {version}")
        text = self.dataset("manifest")[...].tobytes()
        if zlib.crc32(text) != attributes["manifest_crc32"]:
            raise self.damaged("the manifest fails its checksum")
        self.source = Source(self._absolute, hashlib.sha256(text).hexdigest())
        return json.loads(text)


class StoredArray:
    """Sliced as `[...]`, `[start:stop]` or, where the first axis is the head, `[head, start:stop]`."""

    def __init__(self, file: RunFile, name: str) -> None:
        entry = file.manifest["arrays"][name]
        self.shape: tuple[int, ...] = tuple(entry["shape"])
        self.dtype = np.dtype(entry["dtype"])
        self.index_limit: int | None = None  # set where the values are positions in another array
        self._file, self._name = file, name
        self._axis, self._step, self._checksums = entry["axis"], entry["step"], entry["crc32"]
        self._unfinished: dict[int, tuple[int, np.ndarray]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_dataset"}

    def __getitem__(self, key: Any) -> np.ndarray:
        if key is Ellipsis:
            if self._axis:
                return np.stack([self[head, :] for head in range(self.shape[0])])
            key = slice(None)
        head, rows = key if self._axis else (0, key)
        start, stop, _ = rows.indices(self.shape[self._axis])
        values = np.empty((stop - start, *self.shape[self._axis + 1 :]), self.dtype)
        for first in range(start - start % self._step, stop, self._step) if values.size else ():
            chunk = self._chunk(head, first)
            low, high = max(start, first), min(stop, first + len(chunk))
            values[low - start : high - start] = chunk[low - first : high - first]
            if high < first + len(chunk):
                self._unfinished[head] = first, chunk  # the next slice will likely start in it
        return values

    def check(self) -> None:
        for head in range(self.shape[0] if self._axis else 1) if math.prod(self.shape) else ():
            for first in range(0, self.shape[self._axis], self._step):
                self._chunk(head, first)

    @cached_property
    def _dataset(self) -> h5py.Dataset:
        dataset = self._file.dataset(self._name)
        if dataset.shape != self.shape or dataset.dtype != self.dtype:
            raise self._file.damaged(f"{self._name} does not have the shape and type that the manifest lists")
        return dataset

    def _chunk(self, head: int, first: int) -> np.ndarray:
        kept_first, kept = self._unfinished.pop(head, (None, None))
        if kept is not None and kept_first == first:
            return kept
        with self._file.reading():
            chunk = self._dataset[(head,) * self._axis + (slice(first, first + self._step),)]
            chunks_a_head = -(-self.shape[self._axis] // self._step)
            # HDF5's own checksum passes a chunk that is all zeros or was never written.
            if zlib.crc32(chunk.data) != self._checksums[head * chunks_a_head + first // self._step]:
                raise self._file.damaged(f"{self._name} fails its checksum")
        if self.index_limit is not None and not 0 <= chunk.min() <= chunk.max() < self.index_limit:
            raise self._file.damaged(f"{self._name} points outside the graph")
        return chunk
