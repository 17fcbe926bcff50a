"""The molecule sets: TUDataset's Mutagenicity and MUTAG, and ZINC."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch_geometric import datasets

from attngraph_store.records.input_graph import InputGraph

from .dataset import PARTS
from .graph_set import GraphSet
from .pyg import open_pyg
from .recipes import MUTAGENICITY, ZINC

# The atom types of each set, in the order of their codes.
_TU_SETS = {
    "mutagenicity": ("Mutagenicity", "C O Cl H N F Br S P I Na K Li Ca"),
    "mutag": ("MUTAG", "C N O F I Cl Br"),
}
_ZINC_ATOMS = "C O N F C S Cl O N Br N N N N S I P O N O S"  # types differ in charge and hydrogens too


def load_tu(name: str, root: Path) -> GraphSet:
    pyg_name, elements = _TU_SETS[name]
    graphs = open_pyg(datasets.TUDataset, name, root, "TUDataset", pyg_name)
    data = GraphSet.from_pyg(name, graphs, recipe=MUTAGENICITY)
    assert data.edge_features is not None
    atoms, bonds = (one_hot.argmax(axis=1, keepdims=True) for one_hot in (data.features, data.edge_features))
    data = named_by_element(replace(data, features=atoms, edge_features=bonds), elements.split())
    node_data = {**data.graph.node_data, "motif": nitro_and_amino_atoms(data.graph)}
    return replace(data, graph=replace(data.graph, node_data=node_data))


def load_zinc(name: str, root: Path) -> GraphSet:
    by_part = [open_pyg(datasets.ZINC, name, root, "ZINC", subset=True, split=part) for part in PARTS]
    parts = np.repeat(PARTS, [len(graphs) for graphs in by_part])
    graphs = [graph for graphs in by_part for graph in graphs]
    data = GraphSet.from_pyg(name, graphs, metric="mae", parts=parts, recipe=ZINC)
    return named_by_element(data, _ZINC_ATOMS.split())


def named_by_element(data: GraphSet, elements: Sequence[str]) -> GraphSet:
    """The first feature is an atom's place in `elements`. One beyond them is named "?"."""
    names = np.array([*elements, "?"], dtype=object)[np.minimum(data.features[:, 0], len(elements))]
    return replace(data, graph=replace(data.graph, node_data={"name": names}))


def nitro_and_amino_atoms(molecules: InputGraph) -> np.ndarray:
    """The atoms of NO2 and NH2 groups: a nitrogen with three bonds, two to O or two to H, and those two.

    As in Luo et al.'s (2020) labels, the third neighbor is neither O nor H.
    """
    bonds, element = molecules.given_adjacency.astype(int), molecules.names
    is_end = (element == "O") | (element == "H")
    paired = (bonds @ (element == "O") == 2) | (bonds @ (element == "H") == 2)
    centres = (element == "N") & (bonds.sum(axis=1) == 3) & paired & (bonds @ is_end == 2)
    return centres | (is_end & (bonds @ centres > 0))
