import json
from dataclasses import replace
from pathlib import Path

import pytest
from findings.samples import HOSTILE, api_finding, audit_report, probe_report, source_finding
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from opvet import OpvetError
from opvet.findings import Baseline, Scope, baseline

in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("k.cu", "other.cu"):
        Path(name).touch()


def accept(report, path="base.json"):
    Baseline.read(path, missing_ok=True).accepting(report).write()
    return Baseline.read(path)


def outcome(accepted, report):
    applied = accepted.apply(report)
    return [f.id for f in applied.findings], [entry["id"] for entry in applied.summary["baseline"]["fixed"]]


def test_moved_lines_stay_accepted_and_leave_the_file_unchanged():
    accepted = accept(audit_report(source_finding(line=3)))
    before = accepted.path.read_bytes()
    moved = audit_report(replace(source_finding(line=80), message="wraps at line 80"))
    assert outcome(accepted, moved) == ([], [])
    assert accept(moved).path.read_bytes() == before


def test_new_and_fixed_are_told():
    accepted = accept(audit_report(source_finding("old")))
    applied = accepted.apply(audit_report(source_finding("new")))
    assert [finding.id for finding in applied.findings] == ["new"]
    assert applied.summary_lines[1:] == (
        "baseline: 1 new, 0 accepted, 1 fixed",
        "  fixed[int32-loop]: k.cu: old wraps",
    )


@pytest.mark.parametrize(
    "report",
    [
        audit_report(paths=["other.cu"]),
        audit_report(paths=["other.cu"], folders=(".",)),
        audit_report(rules=["int32-product"]),
        replace(audit_report(), scope=Scope()),
    ],
)
def test_an_entry_outside_the_run_is_neither_fixed_nor_dropped(report):
    accepted = accept(audit_report(source_finding()))
    assert outcome(accepted, report) == ([], [])
    assert accepted.apply(report).summary["baseline"]["unchecked"] == 1
    assert accepted.pruned(report).entries == accept(report).entries == accepted.entries


@pytest.mark.parametrize(
    ("cells", "fixed"),
    [
        ({"paddle.mm": "passed", "paddle.mv": "refused"}, ["p"]),
        ({"paddle.mm": "passed"}, []),
        ({"paddle.mm": "passed", "paddle.mv": "not_run passed"}, []),
    ],
)
def test_a_probe_entry_is_fixed_only_when_all_its_apis_ran(cells, fixed):
    accepted = accept(probe_report(api_finding(apis=("paddle.mm", "paddle.mv")), cells={}))
    assert outcome(accepted, probe_report(cells=cells)) == ([], fixed)


def test_a_run_of_one_api_keeps_the_others_of_its_entry():
    accept(probe_report(api_finding(apis=("paddle.mm", "paddle.mv")), cells={}))
    [entry] = accept(probe_report(api_finding(apis=("paddle.mv",)), cells={"paddle.mv": "failed"})).entries
    assert entry["apis"] == ["paddle.mm", "paddle.mv"]


def test_a_deleted_file_is_fixed_only_under_a_folder_that_was_read():
    accepted = accept(audit_report(source_finding()))
    Path("k.cu").unlink()
    assert outcome(accepted, audit_report(paths=["other.cu"])) == ([], [])
    assert outcome(accepted, audit_report(paths=["other.cu"], folders=(".",))) == ([], ["a"])


def test_a_moved_file_stays_accepted_and_a_copy_does_not():
    accepted = accept(audit_report(source_finding()))
    elsewhere = audit_report(source_finding("b", "other.cu"), paths=["other.cu"])
    assert outcome(accepted, elsewhere) == (["b"], [])
    assert outcome(accepted, audit_report(source_finding(), source_finding(line=9))) == (["a"], [])
    Path("k.cu").unlink()
    assert outcome(accepted, elsewhere) == ([], [])
    assert outcome(accepted, audit_report(source_finding("b", "other.cu", rule="other")))[0] == ["b"]


def test_like_lines_of_a_moved_file_keep_their_own_severities():
    accepted = accept(audit_report(source_finding("a", severity="warning"), source_finding("b")))
    Path("k.cu").unlink()
    moved = audit_report(source_finding("c", "other.cu"), source_finding("d", "other.cu", severity="warning"))
    assert outcome(accepted, moved) == ([], [])


def test_a_finding_that_grew_more_severe_is_new():
    accepted = accept(audit_report(source_finding(severity="warning")))
    assert outcome(accepted, audit_report(source_finding(severity="error"))) == (["a"], [])
    assert outcome(accepted, audit_report(source_finding(severity="note"))) == ([], [])


def test_it_works_from_another_folder(monkeypatch):
    accept(audit_report(source_finding(), source_finding("gone")), "ci/base.json")
    monkeypatch.chdir("ci")
    applied = Baseline.read("base.json").apply(
        audit_report(source_finding(path="../k.cu"), paths=["../k.cu"])
    )
    assert not applied.findings
    assert [entry["path"] for entry in applied.summary["baseline"]["fixed"]] == ["../k.cu"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_reason_added_in_any_editor_survives_a_rewrite(encoding):
    report = audit_report(replace(source_finding(), message=HOSTILE))
    path = accept(report).path
    edited = path.read_text().replace('{"id"', '{"reason": "很小", "id"').replace("\n", "\r\n")
    path.write_bytes(edited.encode(encoding))
    assert accept(report).entries[0]["reason"] == "很小"
    assert '"reason": "很小"' in path.read_text("utf-8")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("{", "not JSON.*line 1"),
        pytest.param("[" * 100_000, "not JSON", id="deep"),
        ('{"version": 2}', "version 2.*upgrade"),
        ('{"version": 1, "findings": []}', "--write-baseline makes"),
        ('{"version": 1,\n<<<<<<< HEAD\n', "merge conflict"),
        ('{"version": 1, "accepted": [{"id": "a"}]}', 'entry 1 needs a string for "rule"'),
        ('{"version": 1, "accepted": [{"id": "a", "rule": "r", "severity": "bad"}]}', "severity 'bad'"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(content, cause):
    Path("base.json").write_text(content)
    with pytest.raises(OpvetError, match=cause):
        Baseline.read("base.json")


def test_a_file_past_the_limit_is_refused():
    with Path("base.json").open("wb") as file:
        file.truncate(baseline.MOST_BYTES + 1)
    with pytest.raises(OpvetError, match="over the limit"):
        Baseline.read("base.json")


findings = st.lists(
    st.builds(
        source_finding, st.sampled_from("abc"), st.sampled_from(["k.cu", "other.cu"]), st.integers(1, 9)
    )
)


@in_one_folder
@given(findings, findings)
def test_every_finding_and_every_entry_is_counted_once(old, new):
    old, new = (audit_report(*some, paths=["k.cu", "other.cu"]) for some in (old, new))
    accepted = accept(old)
    counts = accepted.apply(new).summary["baseline"]
    assert counts["accepted"] + counts["new"] == len(new.findings)
    assert counts["accepted"] + len(counts["fixed"]) == len(old.findings)
    assert outcome(accept(new), new) == ([], [])


values = (
    st.none() | st.integers() | st.text() | st.sampled_from(["error", "\0", "\ud800"]) | st.lists(st.text())
)


@in_one_folder
@given(
    st.dictionaries(
        st.sampled_from(["id", "rule", "severity", "path", "code", "apis", "message"]), values, max_size=2
    )
)
def test_a_damaged_entry_is_used_or_refused(damage):
    entry = {"id": "z", "rule": "int32-loop", "severity": "error", **damage}
    Path("base.json").write_text(json.dumps({"version": 1, "accepted": [entry]}))
    try:
        accepted = Baseline.read("base.json")
    except OpvetError as error:
        assert "entry 1" in str(error)
    else:
        assert outcome(accepted, audit_report(source_finding()))[0] == ["a"]
        accepted.write()
        assert Baseline.read("base.json") == accepted


def released_baseline(tmp_path, *ids):
    """As opvet 0.1.0 wrote it."""
    entries = [{"id": name, "rule": "empty", "severity": "error", "apis": ["paddle.qr"]} for name in ids]
    return Baseline(tmp_path / "baseline.json", tuple(entries))


def test_an_older_entry_accepts_the_findings_that_it_was_split_into_and_no_other(tmp_path):
    halves = [api_finding(name, former_ids=("whole",)) for name in ("forward", "backward")]
    report = probe_report(*halves, api_finding("other"), cells={"paddle.qr": "failed"})
    applied = released_baseline(tmp_path, "whole").apply(report)
    assert [finding.id for finding in applied.findings] == ["other"]
    assert applied.summary["baseline"]["fixed"] == []


def test_older_entries_that_were_merged_are_not_fixed_and_become_one(tmp_path):
    report = probe_report(api_finding("both", former_ids=("a", "b")), cells={"paddle.qr": "failed"})
    baseline = released_baseline(tmp_path, "a", "b", "gone")
    assert [entry["id"] for entry in baseline.pruned(report).entries] == ["a", "b"]
    assert [entry["id"] for entry in baseline.accepting(report).entries] == ["both"]


def test_an_entry_of_today_accepts_only_its_own_finding(tmp_path):
    cells = {"paddle.qr": "failed"}
    baseline = released_baseline(tmp_path).accepting(probe_report(api_finding("whole"), cells=cells))
    later = probe_report(api_finding("whole"), api_finding("backward", former_ids=("whole",)), cells=cells)
    assert [finding.id for finding in baseline.apply(later).findings] == ["backward"]


def test_a_run_of_some_of_an_older_entrys_apis_leaves_the_entry_as_it_is(tmp_path):
    entry = {"id": "whole", "rule": "empty", "severity": "error", "apis": ["paddle.qr", "paddle.svd"]}
    report = probe_report(api_finding("half", former_ids=("whole",)), cells={"paddle.qr": "failed"})
    assert Baseline(tmp_path / "baseline.json", (entry,)).accepting(report).entries == (entry,)
