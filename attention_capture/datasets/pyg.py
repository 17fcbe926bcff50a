"""Open one of PyG's datasets quietly, with one clear line if it cannot be had."""

from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from typing import Any

from attngraph_store.support.errors import AttngraphError


def open_pyg(source: Any, name: str, root: Path, folder: str, *arguments: Any, **options: Any) -> Any:
    """`source(root / folder, *arguments, **options)`. PyG downloads what is missing."""

    def download(self: Any) -> None:
        try:
            source.download(self)
        except Exception as error:  # urllib, fsspec and aiohttp each raise their own kinds
            missing = [Path(path).name for path in self.raw_paths if not Path(path).exists()]
            origin = getattr(self, "url", None) or self.urls[self.name]
            raise AttngraphError(
                f"{name} is not in {root} and could not be downloaded: put {', '.join(missing)} "
                f"(from {origin}) in {self.raw_dir}, or name another folder with --data-root"
            ) from error

    try:
        with redirect_stderr(StringIO()):  # PyG narrates each step
            return type(source.__name__, (source,), {"download": download})(
                str(root / folder), *arguments, **options
            )
    except AttngraphError:
        raise
    except Exception as error:  # a damaged raw file fails in any way that PyG's parser happens to
        raise AttngraphError(f"cannot load {name} from {root / folder}: {error!r}") from error
