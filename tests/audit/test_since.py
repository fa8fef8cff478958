import subprocess
from pathlib import Path

import pytest

from opvet import OpvetError
from opvet.audit import audit, fix

OLD = "void Old(const DenseTensor& x) {\n  int n = x.numel();\n}\n"
NEW = "void New(const DenseTensor& x) {\n  int n = x.numel();\n}\n"
USER = '#include "types.h"\nvoid User(const DenseTensor& x) { index_t n = x.numel(); }\n'


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.run(["git", *identity, *arguments], check=True, capture_output=True, text=True).stdout


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("src").mkdir()
    Path("src/a.cc").write_text(OLD)
    Path("src/user.cc").write_text(USER)
    Path("types.h").write_text("using index_t = int64_t;\n")
    git("init", "-b", "main")
    git("add", ".")
    git("commit", "-m", "Start")


def introduced(revision="HEAD", path="src"):
    report = audit([path], rules=["int32-*"], since=revision)
    return [(finding.locations[0].path, finding.locations[0].line) for finding in report.findings]


def test_only_the_new_finding_is_reported_and_fixed():
    assert introduced() == []
    Path("src/a.cc").write_text(NEW + "\n\n" + OLD)
    status = git("status", "--porcelain")
    assert introduced() == [("src/a.cc", 2)]
    assert git("status", "--porcelain") == status
    fix(["src"], rules=["int32-*"], since="HEAD").write()
    mended = "#include <stdint.h>\n" + NEW.replace("int n", "int64_t n")
    assert Path("src/a.cc").read_text() == mended + "\n\n" + OLD


def test_an_untracked_file_is_new():
    Path("src/b.cc").write_text(OLD)
    assert introduced() == introduced(path="src/b.cc") == [("src/b.cc", 2)]


def test_a_header_change_is_blamed_in_a_file_that_did_not_change():
    Path("types.h").write_text("using index_t = int;\n")
    assert introduced() == [("src/user.cc", 2)]


def test_renaming_a_file_or_a_function_introduces_nothing():
    Path("src/a.cc").write_text(OLD.replace("Old", "Renamed"))
    assert introduced() == []
    Path("src/a.cc").write_text(OLD)
    git("mv", "src/a.cc", "src/moved here.cc")
    assert introduced() == []


def test_a_warning_that_becomes_an_error_is_new():
    Path("src/a.cc").write_text(OLD.replace("numel()", "dims()[0]"))
    git("commit", "-am", "One dimension")
    Path("src/a.cc").write_text(OLD)
    assert introduced() == [("src/a.cc", 2)]


def test_another_place_in_an_old_finding_is_new():
    kernel = "__global__ void K(float* a, float* b, int cols) {\n  a[blockIdx.x * cols] = 0;\n%s}\n"
    Path("src/k.cu").write_text(kernel % "")
    git("add", ".")
    git("commit", "-m", "A kernel")
    Path("src/k.cu").write_text(kernel % "  b[(blockIdx.x + 1) * cols] = 0;\n")
    assert introduced() == [("src/k.cu", 2)]


def test_a_branch_does_not_answer_for_what_main_has_fixed_since():
    git("branch", "work")
    Path("src/a.cc").write_text("")
    git("commit", "-am", "Fix it on main")
    git("switch", "work")
    assert introduced("main") == []


@pytest.mark.parametrize("revision", ["nowhere", "--output=x", ""])
def test_an_unknown_revision_is_refused(revision):
    with pytest.raises(OpvetError, match="is not a commit"):
        introduced(revision)
