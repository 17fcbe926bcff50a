"""A set like ogbg-code2 from a folder of Python source: a function's syntax tree, and its name to predict."""

import ast
import os
import re
import sys
import warnings
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np

from attngraph_store.hdf5.reader import StrPath
from attngraph_store.support.errors import AttngraphError, UsageError, require_count
from attngraph_store.support.progress import log, track
from attngraph_store.support.text import counted

from .named import root_folder
from .recipes import CODE2
from .sets import SetOfGraphs
from .stored_set import Chunk, RawSet, prepared_set
from .syntax_trees import Tree, chunk_of

HIDDEN = "_mask_"
_NONE, _RARE = "", "?"
_KNOWN_ATTRIBUTES = 10_000
_LONGEST_ATTRIBUTE = 40
_BETWEEN_SUBTOKENS = re.compile(r"_+|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")

Definition = ast.FunctionDef | ast.AsyncFunctionDef


def python_functions(
    folder: StrPath, *, exclude: Iterable[str] = (), max_nodes: int = 1000, data_root: StrPath | None = None
) -> SetOfGraphs:
    """The functions and methods in a folder of Python source, each to be named from its syntax tree.

    The source is parsed and never run. A file's functions all go to one part of an 80/10/10 split.
    An inner function is part of the outer one's tree. The docstring is dropped, and the name becomes `_mask_`
    wherever it is a whole identifier or string. Files that cannot be parsed are counted in a warning.

    Args:
        folder: It is searched for .py files, but not its hidden folders, virtual environments or
            site-packages.
        exclude: Names of files and folders to leave out, with * and ? as in a shell.
        max_nodes: Functions with larger trees are left out, as attention grows with the square of this.
        data_root: As for `load_dataset`. The trees are kept under its folder prepared/.

    Returns:
        A set of graphs for `capture` and `sweep`. It stays on disk, and has a `GraphSet`'s `name`, `samples`
        and `split`, and ogbg-code2's `recipe`.
    """
    folder, max_nodes = Path(folder).resolve(), require_count("max_nodes", max_nodes, 1)
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder of Python source")
    files = _source_files(folder, [exclude] if isinstance(exclude, str) else list(exclude))
    settings = [max_nodes, sys.version_info[:2]]  # each Python has its own syntax trees
    name = re.sub(r"\W+", "-", f"{folder.name}-functions").strip("-")
    data = prepared_set(
        name, root_folder(data_root), files, lambda: _read(folder, files, max_nodes), settings, recipe=CODE2
    )
    if unparsed := data.index["unparsed"]:
        log.warning(
            "left out %s that Python cannot parse, such as %s", counted(len(unparsed), "file"), unparsed[0]
        )
    if too_large := data.index["too_large"]:
        log.info("left out %s of over %d nodes", counted(too_large, "function"), max_nodes)
    return data


def subtokens_of(name: str) -> str:
    """Both parseHTTPHeader and _parse_http_header give "parse http header"."""
    return " ".join(part.lower() for part in _BETWEEN_SUBTOKENS.split(name) if part)


@dataclass(frozen=True)
class _Function:
    """A function's syntax tree, with its nodes in depth-first order. The root's parent is -1."""

    name: str
    line: int
    types: list[str]
    attributes: list[str]
    depths: list[int]
    parents: list[int]


def _source_files(folder: Path, exclude: Sequence[str]) -> list[Path]:
    def is_wanted(name: str) -> bool:
        return not any(fnmatch(name, pattern) for pattern in (".*", "site-packages", *exclude))

    files = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [f for f in folders if is_wanted(f) and not Path(parent, f, "pyvenv.cfg").exists()]
        files += [Path(parent, name) for name in names if name.endswith(".py") and is_wanted(name)]
    return sorted(file for file in files if file.is_file())


def _read(folder: Path, files: Sequence[Path], max_nodes: int) -> RawSet:
    """Three passes, so that only one file's trees are in memory: names, then vocabulary, then graphs."""
    places = {file: file.relative_to(folder).as_posix() for file in files}
    about: dict[str, Any] = {"targets": [], "origins": [], "unparsed": [], "too_large": 0}
    counts: dict[Path, int] = {}
    types: set[str] = set()
    for file in track(files, "finding functions"):
        found = _functions_in(file)
        if found is None:
            about["unparsed"].append(places[file])
        elif kept := [function for function in found if len(function.types) <= max_nodes]:
            counts[file] = len(kept)
            about["targets"] += [function.name for function in kept]
            about["origins"] += [f"{places[file]}:{function.line}" for function in kept]
            types.update(*(function.types for function in kept))
        about["too_large"] += len(found or ()) - counts.get(file, 0)
    if len(counts) < 3:
        raise UsageError(
            f"{folder} has {counted(len(counts), 'file')} with functions of at most {max_nodes} nodes, and a "
            "split into train, val and test needs 3"
        )
    parts = dict(zip(counts, _split([places[file] for file in counts]), strict=True))

    def again(file: Path) -> list[_Function]:
        kept = [function for function in _functions_in(file) or () if len(function.types) <= max_nodes]
        if len(kept) != counts[file]:
            raise AttngraphError(f"{file} changed while it was read: try again")
        return kept

    seen: Counter[str] = Counter()
    for file in track([file for file in counts if parts[file] == "train"], "counting attributes"):
        seen.update(text for function in again(file) for text in function.attributes if text != _NONE)
    about["attributes"] = [_NONE, _RARE, *(text for text, _ in seen.most_common(_KNOWN_ATTRIBUTES))]
    about["types"] = sorted(types)
    about["parts"] = [parts[file] for file, count in counts.items() for _ in range(count)]

    def chunks() -> Iterator[Chunk]:
        numbers = [{text: i for i, text in enumerate(about[key])} for key in ("types", "attributes")]
        for file in track(list(counts), "building graphs"):
            yield chunk_of([_as_tree(function, *numbers) for function in again(file)])

    return RawSet(chunks(), about)


def _split(places: Sequence[str]) -> list[str]:
    """By a hash of each file's place, so that most files keep their part when others come and go."""
    ranks = np.argsort(np.argsort([zlib.crc32(os.fsencode(place)) for place in places], kind="stable"))
    held = max(1, len(places) // 10)
    return ["test" if rank < held else "val" if rank < 2 * held else "train" for rank in ranks]


def _as_tree(function: _Function, types: dict[str, int], attributes: dict[str, int]) -> Tree:
    return Tree(
        np.array([types[kind] for kind in function.types]),
        np.array([attributes.get(text, attributes[_RARE]) for text in function.attributes]),
        np.array(function.depths),
        np.column_stack([function.parents, np.arange(len(function.parents))])[1:],
        np.flatnonzero([text != _NONE for text in function.attributes]),
    )


def _functions_in(file: Path) -> list[_Function] | None:
    """Those that are not inside another function. None if this Python cannot parse the file."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(file.read_bytes())
        return [
            _flattened(definition) for definition in _definitions(module) if subtokens_of(definition.name)
        ]
    except (SyntaxError, ValueError, RecursionError):
        return None
    except OSError as error:
        message = f"cannot read {file} ({error.strerror}): leave it out with `exclude=`"
        raise AttngraphError(message) from error


def _definitions(node: ast.AST) -> Iterator[Definition]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, Definition):
            yield child
        elif not isinstance(child, ast.expr):
            yield from _definitions(child)


def _flattened(definition: Definition) -> _Function:
    if ast.get_docstring(definition) is not None:
        definition.body = definition.body[1:]
    function = _Function(subtokens_of(definition.name), definition.lineno, [], [], [], [])
    waiting: list[tuple[ast.AST, int, int]] = [(definition, -1, 0)]
    while waiting:
        node, parent, depth = waiting.pop()
        children = [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr_context)]
        waiting += [(child, len(function.types), depth + 1) for child in reversed(children)]
        function.types.append(type(node).__name__)
        function.attributes.append(_attribute(node, definition.name))
        function.depths.append(depth)
        function.parents.append(parent)
    return function


def _attribute(node: ast.AST, name: str) -> str:
    """A node's identifier or constant. The function's own name is hidden wherever it is one of these."""
    if isinstance(node, ast.Constant):
        return HIDDEN if node.value == name else ascii(node.value)[:_LONGEST_ATTRIBUTE]
    text = next((value for _, value in ast.iter_fields(node) if isinstance(value, str)), _NONE)
    return HIDDEN if text == name else text
