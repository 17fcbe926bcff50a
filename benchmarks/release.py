"""The first release, taken from git, as a baseline."""

import compileall
import os
import subprocess
import tarfile
from pathlib import Path

from .measuring import measure

COMMIT = "e8781b4"
_ROOT = Path(__file__).parents[1]
_FOLDERS = ("attention_capture", "netsci", "store", "cli")


class FirstRelease:
    def __init__(self, folder):
        self._code = folder.absolute() / "first-release"
        if not self._code.exists():
            archive = subprocess.Popen(
                ["git", "archive", COMMIT, *_FOLDERS], cwd=_ROOT, stdout=subprocess.PIPE
            )
            tarfile.open(fileobj=archive.stdout, mode="r|").extractall(self._code, filter="data")  # noqa: SIM115
        for root in (self._code, _ROOT):  # as pip would, so that neither side is timed compiling itself
            for name in _FOLDERS:
                compileall.compile_dir(root / name, quiet=1)

    def measure(self, module, *arguments):
        """Paths among the arguments must be absolute."""
        paths = [self._code, self._code / "store", self._code / "cli", _ROOT]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
        return measure(module, *arguments, cwd=self._code, env=environment)
