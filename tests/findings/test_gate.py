"""The output options and the pre-commit hook, through the real command."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from opvet.source.files import SOURCE_SUFFIXES

MANIFEST = Path(__file__).parents[2] / ".pre-commit-hooks.yaml"


def kernel(name, counter="int"):
    return f"""
template <typename T, typename Context>
void {name}Kernel(const Context& dev_ctx, const DenseTensor& x, DenseTensor* out) {{
  T* data = dev_ctx.template Alloc<T>(out);
  for ({counter} i = 0; i < x.numel(); ++i) data[i] = 0;
}}
"""


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "my kernels" / "old.cc"
    path.parent.mkdir()
    path.write_text(kernel("Old"))
    return path


def test_a_baseline_from_accepting_to_pruning(opvet, source, tmp_path):
    gate = ["audit", "my kernels", "--baseline", "base.json"]
    assert opvet("audit", "my kernels", "--write-baseline", "base.json").returncode == 0
    source.write_text("// moved down\n\n" + kernel("Old") + kernel("New"))
    [finding] = json.loads(opvet(*gate, "--format", "json").stdout)["findings"]
    assert finding["locations"][0]["line"] == 13

    source.write_text(kernel("Old", "int64_t"))
    ran = opvet(*gate, "--prune-baseline")
    assert ran.returncode == 0
    assert "fixed[int32-loop]: my kernels/old.cc" in ran.stdout
    assert json.loads((tmp_path / "base.json").read_text())["accepted"] == []


def test_a_renamed_file_stays_accepted(opvet, source):
    opvet("audit", ".", "--write-baseline", "base.json")
    source.rename(source.with_name("renamed.cc"))
    assert "baseline: 0 new, 1 accepted, 0 fixed" in opvet("audit", ".", "--baseline", "base.json").stdout


def test_a_probe_baseline_reports_what_a_newer_build_fixed(opvet, paddle_python):
    probe = ["probe", "--api", "paddle.bmm", "--check", "empty", "--jobs", "1", "--format", "json"]
    old = opvet(*probe, "--python", paddle_python("3.0.0"), "--write-baseline", "base.json")
    accepted = json.loads(old.stdout)["summary"]["baseline"]["accepted"]
    outcome = json.loads(opvet(*probe, "--baseline", "base.json").stdout)["summary"]["baseline"]
    assert len(outcome["fixed"]) == accepted - outcome["accepted"] > 0


def test_one_run_writes_several_reports(opvet, source, tmp_path):
    ran = opvet("audit", source, "--format", "github", "--report", "out/a.sarif", "--report", "out/a.html")
    assert ran.returncode == 1
    assert ran.stdout.startswith("::error file=my kernels/old.cc,line=5,")
    assert len(json.loads((tmp_path / "out/a.sarif").read_text())["runs"][0]["results"]) == 1
    assert "my kernels/old.cc:5" in (tmp_path / "out/a.html").read_text()


def test_a_name_that_the_terminal_cannot_encode_is_still_printed(opvet, source):
    source.rename(source.with_name("池.cc"))
    ran = opvet("audit", ".", "--format", "concise", env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert ran.stdout.startswith(r"my kernels/\u6c60.cc:5: error[int32-loop]")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--baseline", "absent.json"], "no baseline absent.json"),
        (["--write-baseline", "notes.json"], "cannot use the baseline notes.json"),
        (["--prune-baseline"], "needs --baseline"),
        (["--report", "a.pdf"], "cannot tell the format"),
        (["--report", "notes.json/a.html"], "not a folder"),
        (["--report", "b.json", "--write-baseline", "b.json"], "would overwrite the baseline"),
    ],
)
def test_bad_options_are_refused_before_the_run(opvet, tmp_path, options, cause):
    (tmp_path / "notes.json").write_text("[1]")
    ran = opvet("probe", "--python", "a-run-would-fail-on-this", *options)
    assert (ran.returncode, ran.stdout) == (2, "")
    assert cause in ran.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["[1]"]


@pytest.mark.parametrize("folders", [[], ["my kernels"]], ids=["staged files", "a folder"])
def test_the_hook_blocks_a_new_overflow_and_passes_a_baselined_one(opvet, source, tmp_path, folders):
    tools = Path(sys.executable).parent
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environment |= {"PATH": f"{tools}:{os.environ['PATH']}", "GIT_CONFIG_GLOBAL": os.devnull}
    environment["PRE_COMMIT_HOME"] = str(tmp_path / ".git" / "pre-commit-home")

    def run(*command):
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    def commit():
        run("git", "add", "--all")
        return run(
            "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-m", "Edit"
        )

    # The published hook, but with this opvet in place of one that pre-commit would download.
    [hook] = yaml.safe_load(MANIFEST.read_text())
    hook |= {
        "language": "system",
        "language_version": "default",
        "args": ["--baseline", "base.json", *folders],
        "pass_filenames": not folders,
    }
    (tmp_path / ".pre-commit-config.yaml").write_text(
        yaml.dump({"repos": [{"repo": "local", "hooks": [hook]}]})
    )
    assert run("git", "init").returncode == 0
    assert run(sys.executable, "-m", "pre_commit", "validate-manifest", MANIFEST).returncode == 0
    assert run(sys.executable, "-m", "pre_commit", "install").returncode == 0
    opvet("audit", ".", "--write-baseline", "base.json")

    source.write_text("// moved down\n" + kernel("Old"))
    passed = commit()
    assert passed.returncode == 0
    assert "Passed" in passed.stderr

    source.write_text(kernel("Old") + kernel("New"))
    blocked = commit()
    assert blocked.returncode == 1
    assert re.findall(r"old.cc:(\d+): error", blocked.stderr) == ["11"]


def test_the_hook_takes_every_file_that_audit_reads():
    [hook] = yaml.safe_load(MANIFEST.read_text())
    assert all(re.search(hook["files"], f"a{suffix}") for suffix in (*SOURCE_SUFFIXES, ".CU"))


def test_the_hook_asks_for_the_python_that_opvet_needs():
    [hook] = yaml.safe_load(MANIFEST.read_text())
    project = tomllib.loads(MANIFEST.with_name("pyproject.toml").read_text())["project"]
    assert hook["language_version"] == f"python{project['requires-python']}"
