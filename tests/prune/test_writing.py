import json
import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from registry.trees import register, snapshot, write

from opvet import OpvetError
from opvet.prune import prune, undo
from opvet.source.journal import Journal

FILES = {f"k{n}.cc": register(f"a{n}_grad") + register(f"a{n}") + register(f"a{n}", "GPU") for n in range(3)}


@pytest.fixture
def tree(tmp_path):
    return write(tmp_path / "tree", FILES)


def killed_at(step, action):
    """Run `action` in a child that is killed just before its rename number `step`."""
    if (child := os.fork()) == 0:
        rename, steps = Path.replace, iter(range(99))

        def replace(path, target):
            if next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            return rename(path, target)

        Path.replace = replace
        try:
            action()
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL


def test_writes_are_undone_last_first(tree):
    (tree / "k0.cc").chmod(0o750)
    original = snapshot(tree)
    prune(tree, write=True)
    once = snapshot(tree)
    prune(tree, write=True, backends=["CPU"])
    assert original != once != snapshot(tree)
    assert undo(tree) == list(FILES)
    assert snapshot(tree) == once
    undo(tree)
    assert (snapshot(tree), sorted(path.name for path in tree.iterdir())) == (original, list(FILES))
    assert (tree / "k0.cc").stat().st_mode & 0o777 == 0o750
    with pytest.raises(OpvetError, match="there is no"):
        undo(tree)


@pytest.mark.parametrize("step", range(5))
def test_a_killed_write_is_finished_by_the_next(tree, step):
    expected = {change.name: change.after for change in prune(tree).files}
    original = snapshot(tree)
    killed_at(step, lambda: prune(tree, write=True))
    prune(tree, write=True)
    assert snapshot(tree) == expected
    undo(tree)
    assert snapshot(tree) == original


@pytest.mark.parametrize("step", range(1, 4))
def test_a_killed_write_or_undo_is_noticed_and_undone(tree, step):
    original = snapshot(tree)
    killed_at(4, lambda: prune(tree, write=True))
    killed_at(step, lambda: undo(tree))
    with pytest.raises(OpvetError, match="did not finish"):
        prune(tree)
    undo(tree)
    assert snapshot(tree) == original


def test_a_failed_write_changes_nothing(tree, monkeypatch):
    original, rename = snapshot(tree), Path.replace

    def replace(path, target):
        if Path(target).name == "k2.cc":
            raise PermissionError("k2.cc is locked")
        return rename(path, target)

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(OpvetError, match="nothing was pruned"):
        prune(tree, write=True)
    assert snapshot(tree) == original
    assert not (tree / ".opvet-prune").exists()


def test_undo_does_not_overwrite_later_edits(tree):
    original = snapshot(tree)
    prune(tree, write=True)
    (tree / "k1.cc").write_text("// my work")
    edited = snapshot(tree)
    with pytest.raises(OpvetError, match=r"k1\.cc was edited"):
        undo(tree)
    assert snapshot(tree) == edited
    (tree / "k1.cc").unlink()
    undo(tree)
    assert snapshot(tree) == original


def test_nothing_outside_the_tree_is_written(tree, tmp_path):
    outside = write(
        tmp_path / "outside", {name: register(f"{name[0]}_grad") for name in ("x.cc", "y.cc", "z.cc")}
    )
    before = snapshot(outside)
    (tree / "x.cc").symlink_to(outside / "x.cc")
    (tree / "y.cc").hardlink_to(outside / "y.cc")
    (tree / "folder").symlink_to(outside)
    plan = prune(tree, write=True)
    assert snapshot(outside) == before
    assert [kept.kernel.name for kept in plan.kept if "link" in kept.reason] == ["x_grad"]


def test_a_linked_journal_is_refused(tree, tmp_path):
    (tree / ".opvet-prune").symlink_to(tmp_path)
    with pytest.raises(OpvetError, match="is a link"):
        prune(tree, write=True)


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ({"version": 2}, "newer opvet"),
        ({"version": 1}, "damaged"),
        ({"version": 1, "files": {"../out.cc": ""}, "registry": []}, "only inside the tree"),
    ],
)
def test_a_journal_that_cannot_be_trusted_is_refused(tree, manifest, message):
    (tree / ".opvet-prune").mkdir()
    with zipfile.ZipFile(tree / ".opvet-prune/1.zip", "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest))
        archive.writestr("0", "old")
    with pytest.raises(OpvetError, match=message):
        undo(tree)


def test_one_writer_at_a_time(tree):
    with Journal(tree).locked(), pytest.raises(OpvetError, match="another opvet"):
        prune(tree, write=True)


def test_verify_after_a_write_checks_that_write(tree, opvet):
    assert opvet("prune", tree, "--write", "--verify").returncode == 0
    (tree / "k0.cc").write_text(register("a0"))
    failed = opvet("prune", tree, "--verify")
    assert failed.returncode == 1
    assert "FAILED: k0.cc: a0 (GPU; float32) is planned and not registered" in failed.stdout


@pytest.mark.parametrize(
    ("arguments", "code"),
    [(["--diff"], 0), (["--format", "json"], 0), (["--write"], 0), (["--keep", "gone.txt"], 2)],
)
def test_a_closed_pipe_changes_neither_the_work_nor_the_exit_code(tree, arguments, code):
    before = snapshot(tree)
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "opvet", "prune", tree, *arguments]
    done = subprocess.run(command, stdout=writer, stderr=writer)
    os.close(writer)
    assert done.returncode == code
    assert (snapshot(tree) != before) == ("--write" in arguments)
