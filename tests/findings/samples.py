"""Findings and reports for the tests of each format."""

from dataclasses import replace

from opvet.findings import Finding, Gap, GapKind, Location, Report, Scope, Severity

MARKUP = '<img src=x onerror="window.ran=1"></script>]]> &amp; [bold]{{ 7*7 }} [a](b) %0A'
CONTROLS = "\x1b[2J\x9b\x00\r\n::error::\u202e\udcff"
HOSTILE = MARKUP + CONTROLS


def source_finding(name="a", path="k.cu", line=3, rule="int32-loop", severity="error", **fields):
    locations = (Location(path, line, "the counter", "  int i = 0;"), Location("k.h", 9, "the bound"))
    return Finding(name, rule, Severity(severity), f"{name} wraps", locations=locations, **fields)


def api_finding(name="p", apis=("paddle.qr",), rule="empty", severity="error", **fields):
    details = {"call": f"{apis[0]}(float32[0, 2])"}
    return Finding(name, rule, Severity(severity), f"{apis[0]} dies", apis, details=details, **fields)


def audit_report(*findings, paths=("k.cu",), rules=("int32-loop",), folders=()):
    scope = Scope(dict.fromkeys(rules, frozenset(paths)), folders)
    return Report(
        findings, {}, ("1 file read",), dict.fromkeys(rules, "A counter wraps.\n\nWiden it."), scope
    )


def probe_report(*findings, cells, **summary):
    """`cells` maps an API to its statuses under `empty` and then `amp`."""
    matrix = {
        api: {
            check: {"status": status, "reason": "no casts" if status == "not_run" else ""}
            for check, status in zip(("empty", "amp"), statuses.split(), strict=False)
        }
        for api, statuses in cells.items()
    }
    summary = {"paddle": "3.3.1", "device": "cpu", "checks": ["empty", "amp"], "matrix": matrix, **summary}
    return Report(findings, summary, scope=Scope.of_matrix(matrix))


def report_with_gaps(*findings):
    """k.cu is read but for three lines, blob.cu is skipped, and missing-amp-dtype does not run."""
    report = audit_report(*findings)
    gaps = (
        Gap(GapKind.SKIPPED, "a binary file", "blob.cu"),
        Gap(GapKind.UNPARSED, "a brace is never closed", "k.cu", 7, 9),
        Gap(GapKind.NOT_RUN, "no ops YAML", rule="missing-amp-dtype"),
    )
    return replace(report, rules={**report.rules, "missing-amp-dtype": "AMP lacks a dtype."}, gaps=gaps)


def reports_of(text):
    """An audit's and a probe's report, with `text` wherever a file or a build can put its own."""
    place = Location(f"a{text}", 1, text, text)
    in_source = Finding("s", "int32-loop", Severity.ERROR, text, (), (), (place, place), None, {"why": text})
    in_build = Finding("b", "empty", Severity.ERROR, text, (text, "paddle.qr"), repro=f"a{text}")
    summary = {
        "paddle": text,
        "checks": ["empty"],
        "matrix": {text: {"empty": {"status": "not_run", "reason": text}}},
    }
    unread = (Gap(GapKind.UNPARSED, text, f"a{text}", 2, 3),)
    not_run = (Gap(GapKind.NOT_RUN, text, rule="empty", api=text),)
    return [
        Report((in_source,), {}, (text,), gaps=unread),
        Report((in_build,), summary, (text,), gaps=not_run),
    ]
