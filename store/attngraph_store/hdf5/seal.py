"""The first 512 bytes of a run file, which HDF5 leaves to its user: our name, and a digest of the rest."""

import hashlib
from typing import IO, Any

SEAL_BYTES = 512
_START = b"attngraph sha256 "


def _seal_for(file: Any) -> bytes:
    file.seek(SEAL_BYTES)
    digest = hashlib.file_digest(file, "sha256").hexdigest()
    return (_START + digest.encode() + b"\n").ljust(SEAL_BYTES, b"\0")


def write_seal(file: IO[bytes]) -> None:
    seal = _seal_for(file)
    file.seek(0)
    file.write(seal)


def starts_as_run(file: IO[bytes]) -> bool:
    return file.read(len(_START)) == _START


def seal_holds(file: IO[bytes]) -> bool:
    return file.read(SEAL_BYTES) == _seal_for(file)
