"""What `opvet probe` prints, and how it refuses."""

import json
import resource
import sqlite3
import venv
from pathlib import Path

import pytest

from opvet import OpvetError
from opvet.probe import CustomOp, compare, probe
from opvet.probe.engine.store import FORMAT_VERSION, Run


def test_json_follows_the_contract_and_is_alone_on_standard_output(opvet, tmp_path):
    result = opvet("probe", "--api", "paddle.argmax", "--check", "empty", "--format", "json", "--out", "a b")
    report = json.loads(result.stdout)
    assert (result.returncode, report["version"]) == (1, 1)
    (finding,) = report["findings"]
    assert {"id", "rule", "severity", "message", "apis", "kernels", "locations", "repro"} <= finding.keys()
    assert (tmp_path / finding["repro"]).is_file()
    assert report["summary"]["cases"].keys() == {"passed", "failed", "refused", "not_run"}
    assert "argmax" in (tmp_path / "a b" / "report.html").read_text()


def test_a_clean_run_exits_0(opvet):
    result = opvet("probe", "--api", "paddle.tanh", "--check", "strided")
    assert result.returncode == 0
    assert "no findings" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["--check", "emtpy"], "did you mean empty?"),
        (["--check", "replay"], "--calls"),
        (["--api", "relu6"], "did you mean paddle.nn.functional.relu6 or paddle.sparse.nn.functional.relu6?"),
        (["--api", "paddle.tanh", "--check", "unused-output"], "no case could be run"),
        (["--api", "paddle.tanh", "--device", "abacus"], "on device abacus"),
        (["--python", "no-such-python"], "is not a program"),
        (["--python", "true"], "is not Python 3"),
        (["--calls", "missing.txt"], "is not a file"),
        (["--shard", "3/2"], "no shard 3 of 2"),
        (["--max-memory", "lots"], "900M"),
        (["--jobs", "0"], "positive"),
    ],
)
def test_a_job_that_cannot_be_done_exits_2_and_says_what_to_do(opvet, arguments, advice):
    result = opvet("probe", *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert advice in result.stderr


def test_a_stored_run_that_checked_nothing_is_not_reported_as_clean(opvet):
    assert opvet("probe", "--api", "paddle.tanh", "--check", "unused-output").returncode == 2
    result = opvet("report")
    assert (result.returncode, result.stdout) == (2, "")
    assert "no case could be run" in result.stderr


def test_an_interpreter_without_paddle_is_told_how_to_get_it(tmp_path):
    venv.create(tmp_path / "bare")
    with pytest.raises(OpvetError, match="pip install paddlepaddle"):
        probe(python=tmp_path / "bare" / "bin" / "python", out=tmp_path)


def test_a_custom_op_that_is_not_there_is_named(tmp_path):
    (tmp_path / "mine.py").write_text("def f(x):\n    return x\n")
    with pytest.raises(OpvetError, match="has no function g"):
        probe(ops=[CustomOp(tmp_path / "mine.py", "g(float32[2])")], checks=["empty"], out=tmp_path)


def test_files_that_are_not_finished_runs_are_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("not a database, but long enough to be read as one " * 9)
    with Run.create(tmp_path / "unfinished", {}), Run.create(tmp_path / "newer", {}) as newer:
        pass
    with sqlite3.connect(newer.path) as run:
        run.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    reasons = {
        "notes.txt": "not an opvet run",
        "nowhere": "no run at",
        "unfinished": "interrupted",
        "newer": "upgrade",
    }
    for name, reason in reasons.items():
        with pytest.raises(OpvetError, match=reason):
            compare(tmp_path / name, tmp_path / name)


def test_a_call_file_runs_good_lines_reports_bad_ones_and_cannot_save(opvet, tmp_path):
    lines = [
        'paddle.unstack(Tensor([2, 3],"float32"), )',
        "paddle.abs(Tensor([2",
        f'paddle.save(Tensor([2],"float32"), "{tmp_path}/saved", )',
        f'paddle.utils.download.get_path_from_url("file:///none", "{tmp_path}/saved", )',
        'paddle.mode(Tensor([0, 2],"float32"), 0, )',
        'paddle.Tensor.__getitem__(Tensor([3, 4],"float32"), item=1, )',
        'paddle.Tensor.tolist(Tensor([400, 1000],"float32"), )',  # one long result, and no hang
    ]
    (tmp_path / "calls.txt").write_text("\n".join(lines))
    result = opvet("probe", "--calls", "calls.txt", "--check", "unused-output", "--format", "json")
    report = json.loads(result.stdout)
    found = [(finding["rule"], finding["apis"][0]) for finding in report["findings"]]
    assert found == [("unused-output", "paddle.unstack"), ("replay", "paddle.mode")]
    assert report["summary"]["bad_lines"]["first"][0].startswith("calls.txt:2: ")
    assert not (tmp_path / "saved").exists()


@pytest.fixture(scope="module")
def stored_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("whole")
    return Path(probe(["paddle.argmax"], checks=["empty"], out=out, jobs=1).summary["run"]).read_bytes()


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[: len(content) // 2],
        lambda content: content[:8192] + bytes(len(content) - 8192),
        lambda content: content.replace(b'"Failure"', b'"Faxlure"'),
        lambda content: content.replace(b'{"python"', b'["python"'),
    ],
    ids=["cut short", "zeroed", "a failure changed", "a fact changed"],
)
@pytest.mark.parametrize("command", [["compare", "run.sqlite"], ["merge"]], ids=lambda words: words[0])
def test_a_damaged_run_gets_a_plain_message(opvet, tmp_path, stored_run, damage, command):
    (tmp_path / "run.sqlite").write_bytes(damage(stored_run))
    result = opvet(*command, "run.sqlite")
    assert result.returncode == 2
    assert result.stderr.startswith("opvet: the run run.sqlite is damaged")
    assert len(result.stderr.splitlines()) == 1


def test_a_full_disk_gets_a_plain_message_and_the_run_resumes(opvet, tmp_path):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (45_000, 45_000))

    arguments = ["probe", "--api", "paddle.argmax", "--check", "empty", "--jobs", "1"]
    result = opvet(*arguments, preexec_fn=little_room)
    assert result.returncode == 2
    assert "the disk may be full" in result.stderr
    assert "Traceback" not in result.stderr
    assert "runs/1.sqlite" in opvet(*arguments).stdout


@pytest.mark.parametrize("module", ["typer", "numpy"])
def test_ctrl_c_while_starting_gets_a_plain_message(opvet, tmp_path, module):
    (tmp_path / f"{module}.py").write_text("raise KeyboardInterrupt")
    result = opvet("probe")
    assert (result.returncode, result.stderr) == (130, "opvet: interrupted\n")


WORKING_LINE = 'paddle.abs(Tensor([2],"float32"), )'
REFUSED_LINE = 'paddle.matmul(Tensor([2, 3],"float32"), Tensor([5, 7],"float32"), )'


@pytest.mark.parametrize(
    ("lines", "options", "code", "said"),
    [
        ([WORKING_LINE], ["--fail-on-unchecked"], 0, ""),
        ([WORKING_LINE, "junk"], ["--fail-on-unchecked"], 2, "calls.txt:2: not checked: expected a call"),
        (
            [WORKING_LINE, "paddle.nosuch(1, )"],
            ["--fail-on-unchecked"],
            2,
            "paddle.nosuch: replay did not run",
        ),
        ([REFUSED_LINE], ["--fail-on-unchecked"], 0, ""),
        ([REFUSED_LINE], ["--check", "empty"], 2, "no case could be run"),
        (["junk"], ["--shard", "1/2"], 2, "calls.txt:1: expected a call"),
    ],
)
def test_the_exit_code_tells_of_lines_that_were_not_checked(opvet, tmp_path, lines, options, code, said):
    (tmp_path / "calls.txt").write_text("\n".join(lines))
    result = opvet("probe", "--calls", "calls.txt", "--check", "replay", "--jobs", 1, *options)
    assert result.returncode == code
    assert said in result.stderr
