"""Fixed files are written all or not at all, with real signals and real owners."""

import json
import os
import resource
import signal
import tempfile
import zipfile
from pathlib import Path

import pytest
from permissions import needs_root
from registry.trees import register, write

from opvet import OpvetError
from opvet.audit.fixes.writing import is_interrupted, recover, write_changes
from opvet.prune import prune, undo

NAMES = ["a.cc", "my kernels/b.cu", "z.h"]
USER, GROUP = 4321, 8765


@pytest.fixture
def root(tmp_path):
    return write(tmp_path / "tree", dict.fromkeys(NAMES, "int n;"))


def widened(*paths):
    return {path: (path.read_bytes(), path.read_bytes().replace(b"int", b"int64_t")) for path in paths}


def all_of(root):
    return widened(*(root / name for name in NAMES))


def state(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def in_child(action):
    """The exit code of a process that does `action`: 2 for an OSError, and 130 for Ctrl-C."""
    if (child := os.fork()) == 0:
        code = 1
        try:
            action()
            code = 0
        except KeyboardInterrupt:
            code = 130
        except OSError:
            code = 2
        finally:
            os._exit(code)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def signalled(number, step, action):
    """Do `action` in a process that gets the signal after its rename number `step`, and each later one."""

    def run():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        rename, steps = Path.replace, iter(range(99))

        def replace(path, target):
            moved = rename(path, target)
            if next(steps) >= step:
                os.kill(os.getpid(), number)
            return moved

        Path.replace = replace
        action()

    return in_child(run)


def test_a_finished_fix_leaves_only_the_new_contents(root):
    (root / "a.cc").chmod(0o750)
    os.utime(root / "a.cc", (1, 1))
    expected = {path: content and b"int64_t n;" for path, content in state(root).items()}
    write_changes(root, all_of(root))
    assert state(root) == expected
    assert ((root / "a.cc").stat().st_mode & 0o777, (root / "a.cc").stat().st_mtime > 1) == (0o750, True)
    assert (is_interrupted(root), recover(root)) == (False, [])


@pytest.mark.parametrize("step", [0, 2, 3])
@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, -signal.SIGTERM)])
def test_a_signal_leaves_nothing_at_once(root, step, number, code):
    before = state(root)
    assert signalled(number, step, lambda: write_changes(root, all_of(root))) == code
    assert state(root) == before


@pytest.mark.parametrize("step", range(4))
@pytest.mark.parametrize("is_outside", [False, True])
def test_after_a_kill_the_next_run_restores(root, tmp_path, step, is_outside):
    write(tmp_path, {"elsewhere/c.cc": "int n;"})
    changes = all_of(root) | (widened(tmp_path / "elsewhere/c.cc") if is_outside else {})
    before = state(tmp_path)
    assert signalled(signal.SIGKILL, step, lambda: write_changes(root, changes)) == -signal.SIGKILL
    assert is_interrupted(root)
    with pytest.raises(OpvetError, match="did not finish"):
        write_changes(root, changes)
    assert recover(root) == list(map(str, changes))
    assert (state(tmp_path), is_interrupted(root)) == (before, False)


def test_recovery_does_not_overwrite_later_work(root):
    signalled(signal.SIGKILL, 2, lambda: write_changes(root, all_of(root)))
    (root / "a.cc").write_text("// mine")
    with pytest.raises(OpvetError, match=r"a\.cc was edited after it was fixed"):
        recover(root)
    assert (root / "a.cc").read_text() == "// mine"


def test_a_journal_in_the_tree_cannot_write_outside_it(root, tmp_path):
    (root / ".opvet-fix").mkdir()
    with zipfile.ZipFile(root / ".opvet-fix/1.pending", "w") as archive:
        manifest = {"version": 1, "files": {str(tmp_path / "out.cc"): ""}, "registry": []}
        archive.writestr("manifest.json", json.dumps(manifest))
        archive.writestr("0", "planted")
    with pytest.raises(OpvetError, match="only inside the tree"):
        recover(root)


def test_no_room_for_the_last_file_leaves_nothing(root):
    before = state(root)

    def run():
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        write_changes(root, all_of(root) | {root / "z.h": (b"int n;", b" " * 9000)})

    assert (in_child(run), state(root)) == (2, before)


def test_links_are_written_through(root, tmp_path):
    write(tmp_path, {"elsewhere/real.cc": "int n;"})
    (root / "link.cc").symlink_to(tmp_path / "elsewhere/real.cc")
    (view := tmp_path / "view").symlink_to(root)
    write_changes(view, widened(view / "link.cc", view / "a.cc"))
    assert (root / "link.cc").is_symlink()
    assert {(root / name).read_text() for name in ("link.cc", "a.cc")} == {"int64_t n;"}


def test_a_file_that_changed_or_has_two_fixes_stops_the_write(root):
    (root / "link.cc").symlink_to("a.cc")
    changes = all_of(root)
    with pytest.raises(OpvetError, match="another name"):
        write_changes(root, changes | {root / "link.cc": (b"int n;", b"long n;")})
    (root / "z.h").write_text("// mine")
    before = state(root)
    with pytest.raises(OpvetError, match="changed during the audit"):
        write_changes(root, changes)
    assert state(root) == before


@pytest.fixture
def prunable(root):
    return write(root, {"k.cc": register("a_grad") + register("a")})


def test_a_prune_can_be_undone_after_a_fix(prunable):
    kernels = (prunable / "k.cc").read_bytes()
    prune(prunable, write=True)
    write_changes(prunable, all_of(prunable))
    assert recover(prunable) == []
    assert (undo(prunable), (prunable / "k.cc").read_bytes()) == (["k.cc"], kernels)


def test_neither_command_writes_over_the_others_killed_write(prunable):
    signalled(signal.SIGKILL, 1, lambda: write_changes(prunable, all_of(prunable)))
    with pytest.raises(OpvetError, match="run `opvet audit --fix` first"):
        prune(prunable, write=True)
    recover(prunable)
    signalled(signal.SIGKILL, 1, lambda: prune(prunable, write=True))
    with pytest.raises(OpvetError, match="run `opvet prune --undo` first"):
        write_changes(prunable, all_of(prunable))


def owner(path):
    return path.stat().st_uid, path.stat().st_gid, path.stat().st_mode & 0o7777


@needs_root
def test_files_keep_their_owner_through_fix_prune_and_undo(prunable):
    paths = [prunable / "a.cc", prunable / "k.cc"]
    for path in paths:
        os.chown(path, USER, GROUP)
        path.chmod(0o2750)
    write_changes(prunable, all_of(prunable))
    prune(prunable, write=True)
    assert set(map(owner, paths)) == {(USER, GROUP, 0o2750)}
    undo(prunable)
    assert owner(paths[1]) == (USER, GROUP, 0o2750)


@pytest.fixture
def as_user(monkeypatch):
    """A tree of root's, and a way to act in it as a member of the files' group."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o777)
        monkeypatch.setenv("OPVET_CACHE_DIR", f"{name}/cache")
        root = write(Path(name, "tree"), dict.fromkeys(NAMES, "int n;"))
        for path in all_of(root):
            os.chown(path, 0, GROUP)
            path.chmod(0o664)

        def run(action):
            return in_child(lambda: (os.setgroups([]), os.setgid(GROUP), os.setuid(USER), action()))

        yield root, run


@needs_root
@pytest.mark.parametrize("mode", [0o755, 0o777])
def test_another_users_files_are_written_in_place(as_user, mode):
    root, run = as_user
    root.chmod(mode)
    expected = {path: content and b"int64_t n;" for path, content in state(root).items()}
    assert run(lambda: write_changes(root, all_of(root))) == 0
    assert (state(root), owner(root / "a.cc")) == (expected, (0, GROUP, 0o664))


@needs_root
def test_a_file_that_was_half_overwritten_is_put_back(as_user):
    root, run = as_user
    before = state(root)

    def killed_in_the_middle():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        write_changes(root, all_of(root) | {root / "z.h": (b"int n;", b" " * 9000)})

    assert (run(killed_in_the_middle), (root / "z.h").stat().st_size) == (-signal.SIGXFSZ, 5000)
    recover(root)
    assert state(root) == before


@needs_root
def test_a_read_only_file_stops_the_write(as_user):
    root, run = as_user
    (root / "z.h").chmod(0o644)
    before = state(root)

    def refused():
        with pytest.raises(OpvetError, match=r"z\.h is read-only"):
            write_changes(root, all_of(root))

    assert (run(refused), state(root)) == (0, before)
