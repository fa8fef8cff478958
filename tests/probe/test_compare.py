"""The pool overflow on two wheels, and what `compare` makes of their runs."""

import json
import shutil
import sqlite3

import pytest
from probing import findings, status

from opvet.probe import compare, probe

POOLS = ["paddle.nn.functional.avg_pool2d", "paddle.nn.functional.max_pool2d"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory, paddle_python):
    """The old run lacks argmax, so `compare` must run that case itself."""
    folder = tmp_path_factory.mktemp("runs")
    bound = {"max_memory": 1 << 30}  # a case that goes over is killed and not run
    old = probe(POOLS, checks=["large-tensor"], python=paddle_python("3.0.0"), out=folder / "old", **bound)
    new = probe([*POOLS, "paddle.argmax"], checks=["large-tensor", "empty"], out=folder / "new", **bound)
    return folder, old, new


def test_avg_pool2d_overflows_on_3_0_0_and_not_on_3_3_1(runs):
    _, old, new = runs
    assert "past 2^31" in findings(old, "large-tensor", "avg_pool2d")[0].message
    assert status(new, "large-tensor", "avg_pool2d") == "passed"


def test_max_pool2d_gives_a_negative_index_on_3_3_1(runs):
    (finding,) = findings(runs[2], "large-tensor", "max_pool2d")
    assert "wrong index" in finding.message
    assert finding.details["happened"].startswith("[-")


def test_compare_sorts_the_findings(runs, opvet):
    result = opvet("compare", runs[0] / "old", runs[0] / "new", "--format", "json")
    lists = json.loads(result.stdout)
    names = {
        verdict: {(f["rule"], f["apis"][0]) for f in lists[verdict]} for verdict in ("regressed", "fixed")
    }
    assert result.returncode == 1
    assert ("empty", "paddle.argmax") in names["regressed"]
    assert ("large-tensor", POOLS[0]) in names["fixed"]
    assert any("wrong index" in finding["message"] for finding in lists["unchanged"])


def test_a_run_against_itself_is_all_unchanged(runs, opvet):
    result = opvet("compare", runs[0] / "new", runs[0] / "new")
    assert result.returncode == 0
    assert f"0 regressed, 0 fixed, 0 undecided, {len(runs[2].findings)} unchanged" in result.stdout


def test_a_build_that_is_gone_leaves_its_missing_cases_undecided(runs, tmp_path):
    old = shutil.copy(runs[0] / "old" / "runs" / "1.sqlite", tmp_path / "old.sqlite")
    with sqlite3.connect(old) as run:
        run.execute("UPDATE facts SET value = replace(value, 'paddle-3.0.0', 'gone') WHERE name = 'settings'")
    comparison = compare(old, runs[0] / "new")
    (finding,) = [f for f in comparison.undecided if "argmax" in f.message]
    assert "cannot be run" in finding.details["on 3.0.0"]
    assert not [f for f in comparison.regressed if f.rule == "empty"]
