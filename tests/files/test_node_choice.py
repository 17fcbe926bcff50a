"""Nodes are named by index, mask or name, and whole numbers are never rounded."""

import numpy as np
import pandas as pd
import pytest
import torch

from attngraph_store.records.node_choice import chosen_nodes
from attngraph_store.support.errors import UsageError, require_index
from attngraph_store.support.resources import parse_size

NAMES = np.array(["the", "cat", "the", "3", "1"], dtype=object)
MASK = [False, True, False, True, False]


@pytest.mark.parametrize(
    "nodes",
    [
        [3, 1, 3],
        {1, 3},
        range(1, 4, 2),
        np.array([1.0, 3.0]),
        torch.tensor([1, 3]),
        list(torch.tensor([1, 3])),
        MASK,
        np.array(MASK),
        list(np.array(MASK)),
        torch.tensor(MASK),
        pd.Series(MASK, dtype="boolean"),
        ["cat", "3"],
        pd.Series(["3", "cat"]),
    ],
    ids=repr,
)
def test_every_way_to_name_nodes_gives_the_same_ones(nodes):
    assert chosen_nodes(nodes, NAMES).tolist() == [1, 3]


def test_one_node_needs_no_list_and_a_name_is_not_an_index():
    assert [chosen_nodes(one, NAMES).tolist() for one in (1, "1", "the", [])] == [[1], [4], [0, 2], []]
    assert chosen_nodes([3, 1], NAMES, keep_order=True).tolist() == [3, 1]


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ([1.7], "whole number, not 1.7"),
        ([np.nan], "whole number, not nan"),
        ([-1], "out of range"),
        ([5], "out of range"),
        ([True, False], "each of the 5 nodes, and has 2"),
        ([True, 3], "of one kind"),
        (["cat", 3], "of one kind"),
        ([[1, 3]], "flat list"),
        (None, "None does not fit"),
        (pd.Series([*MASK[:4], None], dtype="boolean"), "of one kind"),
        (pd.Series(MASK).sort_values(), "not in node order"),
        (["dog"], "no node is named 'dog'"),
    ],
)
def test_anything_else_is_refused(nodes, cause):
    with pytest.raises(UsageError, match=cause):
        chosen_nodes(nodes, NAMES)


def test_zeros_and_ones_that_look_like_a_mask_are_warned_of(caplog):
    assert chosen_nodes([0, 0, 0, 1, 0], NAMES).tolist() == [0, 1]
    assert "read as indices" in caplog.text


def test_an_index_is_never_rounded():
    assert [require_index("layer", one, 3) for one in (2, 2.0, np.int8(2), torch.tensor(2))] == [2] * 4
    for wrong in (1.7, True, np.True_, "1", None):
        with pytest.raises(UsageError, match="whole number"):
            require_index("layer", wrong, 3)


def test_a_size_may_be_any_kind_of_number():
    assert {parse_size(size) for size in (2e9, np.int64(2 * 10**9), np.float32(2e9), "2GB")} == {2 * 10**9}
    for wrong in (-1, np.nan, np.inf, True, None, "2000"):
        with pytest.raises(UsageError, match="not a size"):
            parse_size(wrong)
