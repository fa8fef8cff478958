"""The counts in a run's summary."""

from opvet.probe import probe


def test_a_cell_counts_its_cases_and_those_that_ran(tmp_path):
    checks = ["empty", "unused-output", "large-tensor"]
    summary = probe(["paddle.argmax"], checks=checks, out=tmp_path, jobs=1, max_memory=2**30).summary
    row, cases = summary["matrix"]["paddle.argmax"], summary["cases"]
    assert row["empty"]["status"] == "failed"
    assert row["empty"]["ran"] == row["empty"]["cases"] > 1
    # Most of these need more memory than was allowed.
    assert row["large-tensor"]["cases"] - row["large-tensor"]["ran"] == cases["not_run"] > 0
    assert sum(cell["cases"] for cell in row.values()) == sum(cases.values())
    assert row["unused-output"] == {"status": "not_applicable", "reason": "", "cases": 0, "ran": 0}
