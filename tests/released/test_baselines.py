"""A baseline written by an earlier release opens whole, and still accepts what it accepted."""

import json
import shutil
from pathlib import Path

import pytest

from opvet.audit import audit
from opvet.findings import Baseline
from opvet.probe import probe

FIXTURES = Path(__file__).parent / "fixtures"
APIS = (
    "paddle.argmax",
    "paddle.unstack",
    "paddle.prod",
    "paddle.exp",
    "paddle.full",
    "paddle.nn.functional.nll_loss",
    "paddle.linalg.solve",
)
CHECKS = ("empty", "strided", "unused-output", "grad-dtype", "gradient")


@pytest.fixture
def project(tmp_path, monkeypatch):
    shutil.copytree(FIXTURES / "audit", tmp_path, dirs_exist_ok=True)
    # A finding's id holds its path from the top of the repository.
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)
    return tmp_path


def stale(report):
    return {key: report.summary["baseline"][key] for key in ("fixed", "unchecked")}


@pytest.mark.parametrize(("name", "count"), [("audit/baseline-v1.json", 8), ("probe-baseline-v1.json", 9)])
def test_every_entry_is_read(name, count):
    stored = json.loads((FIXTURES / name).read_text())["accepted"]
    entries = Baseline.read(FIXTURES / name).entries
    assert len(entries) == count
    for old, entry in zip(stored, entries, strict=True):
        assert old.items() <= entry.items()


@pytest.mark.parametrize("folder", ["kernels", "renamed"])
def test_an_audit_baseline_accepts_its_findings(project, folder):
    # A renamed file is matched by each entry's "code", and not by its id.
    (project / "kernels").rename(folder)
    baseline = Baseline.read("baseline-v1.json")
    report = baseline.apply(audit(["."], jobs=1))
    assert stale(report) == {"fixed": [], "unchecked": 0}
    accepted = {(finding.rule, Path(finding.subject).name) for finding in report.accepted}
    assert accepted == {(entry["rule"], Path(entry["path"]).name) for entry in baseline.entries}


def test_a_probe_baseline_accepts_its_findings(tmp_path):
    baseline = Baseline.read(FIXTURES / "probe-baseline-v1.json")
    report = baseline.apply(probe(APIS, checks=CHECKS, jobs=1, out=tmp_path))
    assert stale(report) == {"fixed": [], "unchecked": 0}
    # A later release may group findings otherwise, give them other ids, and find more.
    accepted = {(check, api) for f in report.accepted for check in f.checks for api in f.apis}
    assert accepted >= {(entry["rule"], api) for entry in baseline.entries for api in entry["apis"]}
