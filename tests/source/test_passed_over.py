"""What is read is what a user would expect, and the rest is named."""

import json
import os
import subprocess

import pytest
from registry.trees import backward_op, kernel, op, write

from opvet.audit import audit
from opvet.registry import kernels

DEFECT = "void Run(const DenseTensor& x) { int n = x.numel(); Use(n); }\n"
CALLER = '#include "%s"\nvoid Run(const DenseTensor& x) { Launch(x.numel()); }\n'
NARROW = "inline void Launch(int n) { Use(n); }\n"


def git(folder, *arguments):
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


def faulty_files(report):
    return sorted(finding.locations[0].path.rpartition("/")[2] for finding in report.findings)


def skipped(report):
    return {each["path"].rpartition("/")[2]: each["reason"] for each in report.summary["skipped"]}


def test_other_suffixes_and_upper_case(tmp_path):
    names = ["A.CU", "B.CPP", "C.H", "d.mlu", "e.tpp", "f.ipp"]
    write(tmp_path, dict.fromkeys([*names, "g.txt"], DEFECT))
    assert faulty_files(audit([tmp_path], cache=False)) == names


def test_what_git_tracks_is_read_although_it_is_ignored(tmp_path):
    names = ["a.cc", "gen_b.cc", "gen_untracked.cc", "build/c.cc", "build/untracked.cc"]
    write(tmp_path, {".gitignore": "gen_*\nbuild/\n"} | dict.fromkeys(names, DEFECT))
    git(tmp_path, "init")
    git(tmp_path, "add", "-f", ".gitignore", "gen_b.cc", "build/c.cc")
    report = audit([tmp_path], cache=False)
    assert (faulty_files(report), skipped(report)) == (["a.cc", "c.cc", "gen_b.cc"], {})
    git(tmp_path, "commit", "-m", "first")
    assert faulty_files(audit([tmp_path], cache=False, since="HEAD")) == ["a.cc"]


def test_with_no_repository_an_ignored_source_is_named(tmp_path):
    files = {".gitignore": "gen_*\nbuild/\nlogs/\n", "logs/a.txt": ""}
    write(tmp_path, files | dict.fromkeys(["a.cc", "gen_b.cc", "build/c.cc"], DEFECT))
    assert list(skipped(audit([tmp_path], cache=False))) == ["build", "gen_b.cc"]


def test_a_linked_folder_is_named(tmp_path, opvet):
    write(tmp_path, {"tree/own/a.cc": kernel("a"), "outside/b.cc": kernel("b") + DEFECT})
    tree = tmp_path / "tree"
    (tree / "linked").symlink_to(tmp_path / "outside")
    (tree / "again").symlink_to(tree / "own")
    assert skipped(audit([tree], cache=False)) == {"linked": "a link to a folder; name it to have it read"}
    assert [each.path.rpartition("/")[2] for each in kernels(tree).unread] == ["linked"]
    assert "linked" in json.loads(opvet("prune", "tree", "--format", "json").stdout)["unread"][0]["path"]
    named = audit([tree, tree / "linked"], cache=False)
    assert (faulty_files(named), skipped(named)) == (["b.cc"], {})
    write(tree, {"opvet.toml": 'exclude = ["linked/"]\n'})
    assert skipped(audit([tree], cache=False)) == {}


@pytest.mark.parametrize("written", ["utf-8", "gbk"])
@pytest.mark.parametrize("on_disk", ["utf-8", "gbk"])
@pytest.mark.parametrize("folder", ["", "include/"])
def test_an_include_with_a_chinese_name_in_the_c_locale(tmp_path, opvet, written, on_disk, folder):
    name = "\u6c60\u5316.h"
    write(
        tmp_path,
        {"a.cc": (CALLER % name).encode(written), folder + os.fsdecode(name.encode(on_disk)): NARROW},
    )
    ascii_only = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = opvet("audit", "a.cc", "--format", "json", env=ascii_only)
    assert [finding["rule"] for finding in json.loads(done.stdout)["findings"]] == ["int32-argument"]


def test_the_cache_notices_a_header_that_an_include_now_means(tmp_path):
    write(tmp_path, {"src/a.cc": CALLER % "launch.h", "far/launch.h": NARROW.replace("int n", "int64_t n")})
    git(tmp_path, "init")
    assert not audit([tmp_path / "src/a.cc"]).findings
    write(tmp_path, {"src/new/launch.h": NARROW})
    assert [finding.rule for finding in audit([tmp_path / "src/a.cc"]).findings] == ["int32-argument"]


def test_the_cache_notices_a_registration_in_a_new_folder(tmp_path):
    forward = "paddle/phi/kernels/cpu/pool_kernel.cc"
    files = {
        forward: kernel("pool", dtypes="float, double"),
        "paddle/phi/ops/yaml/ops.yaml": op("pool", backward="pool_grad"),
        "paddle/phi/ops/yaml/backward.yaml": backward_op("pool_grad"),
    }
    write(tmp_path, files)
    assert not audit([tmp_path / forward], rules=["missing-grad-dtype"]).findings
    write(tmp_path, {"paddle/phi/kernels/new/pool_grad_kernel.cc": kernel("pool_grad")})
    assert len(audit([tmp_path / forward], rules=["missing-grad-dtype"]).findings) == 1
