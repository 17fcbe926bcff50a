"""The Open Graph Benchmark's molecule sets, through the `ogb` package."""

import io
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import numpy as np

from attngraph_store.support.errors import AttngraphError

from .dataset import PARTS
from .graph_set import GraphSet
from .molecules import named_by_element
from .recipes import OGB

_SETS = "bace bbbp clintox sider tox21 toxcast hiv esol freesolv lipo"
NAMES = [f"ogbg-mol{name}" for name in _SETS.split()]
_ELEMENTS = """H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se Br
Kr Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb Dy Ho Er Tm Yb Lu Hf
Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np Pu Am Cm Bk Cf"""


def load_ogb(name: str, root: Path) -> GraphSet:
    sys.modules.setdefault("outdated", None)  # type: ignore[arg-type]  # or ogb asks PyPI for news on import
    try:
        from ogb.graphproppred import GraphPropPredDataset
    except ModuleNotFoundError as error:
        raise AttngraphError(f"{name} needs attngraph's 'ogb' extra: pip install '.[ogb]'") from error
    folder = root / "OGB" / name.replace("-", "_")
    try:
        # ogb narrates each step, and its cache is a pickle that torch's safe loader refuses on the next run.
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()), patch("torch.save"):
            source = GraphPropPredDataset(name, str(folder.parent))
    except Exception as error:  # a failed download, or a damaged file in any way that ogb's parser finds
        raise AttngraphError(
            f"cannot load {name} ({error!r}): put OGB's download of it, with raw/ and split/ and no "
            f"processed/, in {folder}, or name another folder with --data-root"
        ) from error
    parts, indices = np.empty(len(source), "U5"), source.get_idx_split()
    for part, theirs in zip(PARTS, ("train", "valid", "test"), strict=True):
        parts[indices[theirs]] = part
    graphs = [
        {"x": graph["node_feat"], "edge_index": graph["edge_index"], "edge_attr": graph["edge_feat"], "y": y}
        for graph, y in zip(source.graphs, source.labels, strict=True)
    ]
    data = GraphSet.from_pyg(name, graphs, metric=source.eval_metric, parts=parts, recipe=OGB)
    return named_by_element(data, _ELEMENTS.split())
