"""A keep-list and a prune journal written by an earlier release still do their jobs."""

import shutil
from pathlib import Path

import pytest
from registry.trees import snapshot

from opvet import OpvetError
from opvet.prune import KeptKernel, prune, read_keep_list, undo
from opvet.registry import kernels

FIXTURES = Path(__file__).parent / "fixtures"
KEEP_LIST = FIXTURES / "keep-list-v1.json"
TREES = FIXTURES / "prune"


@pytest.fixture
def stored(tmp_path):
    """Maps the name of a stored tree to a copy of it."""

    def copy(name):
        tree = shutil.copytree(TREES / name, tmp_path / name)
        # Stored, this file would hide the journal from git.
        if (journal := tree / ".opvet-prune").exists():
            (journal / ".gitignore").write_text("*\n")
        return tree

    return copy


def registered(tree):
    return {(kernel.name, kernel.backend, kernel.dtypes) for kernel in kernels(tree).kernels}


def test_a_keep_list_opens_whole():
    keep_list = read_keep_list(KEEP_LIST)
    names = ("add", "data", "matmul", "softmax", "tanh")
    assert keep_list.paddle == "3.3.1"
    assert keep_list.kernels == tuple(KeptKernel(name, "CPU", "ALL_LAYOUT", ("float32",)) for name in names)
    assert {kernel.reason for kernel in keep_list.kernels} == {"runs"}


@pytest.mark.parametrize("name", ["original", "interrupted"])
def test_a_keep_list_prunes_as_it_did(stored, name):
    tree = stored(name)
    plan = prune(tree, keep=KEEP_LIST, listed_dtypes=True, write=True)
    assert {kernel.name for kernel in plan.removed} == {"max", "relu", "softmax_grad", "tanh_grad"}
    assert [file.name for file in plan.files if file.is_emptied] == ["nn/softmax_grad.cc"]
    assert registered(tree) == registered(stored("pruned"))


def test_a_journal_undoes_its_writes_last_first(stored):
    tree = stored("pruned")
    assert sorted(undo(tree)) == ["activation.cc", "linear.cc", "nn/softmax.cc"]
    assert sorted(undo(tree)) == ["activation.cc", "nn/softmax_grad.cc"]
    assert snapshot(tree) == snapshot(TREES / "original")
    assert not (tree / ".opvet-prune").exists()


def test_a_journal_says_what_the_tree_should_register(stored):
    tree = stored("pruned")
    assert prune(tree, verify=True).verification.passed
    (tree / "linear.cc").write_text("")
    assert "matmul" in " ".join(prune(tree, verify=True).verification.problems)


def test_an_interrupted_prune_is_noticed_and_undone(stored):
    tree = stored("interrupted")
    with pytest.raises(OpvetError, match="did not finish"):
        prune(tree)
    undo(tree)
    assert snapshot(tree) == snapshot(TREES / "original")
    assert not (tree / ".opvet-prune").exists()
