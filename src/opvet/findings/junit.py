"""JUnit XML, for the test tab of a CI server: a suite for each rule, and a failure for each finding."""

from collections import defaultdict
from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from opvet.findings.model import Finding, Gap, Report
from opvet.findings.phrases import NOTHING_CHECKED, describe_gap, explanation, gap_place, one_line

_GAPS_SUITE = "not-checked"  # for the gaps that hold for every rule


def to_junit(report: Report) -> str:
    suites: dict[str, list[Element]] = defaultdict(list)
    for rule, case in _cases(report):
        case.set("classname", one_line(f"opvet.{rule}"))
        suites[rule].append(case)
    # Servers treat a file with no test in it as a broken job.
    for rule in report.rules or ([] if suites else ["opvet"]):
        if rule not in suites and "matrix" not in report.summary:
            suites[rule].append(_quiet_case(report, rule))
    root = Element("testsuites", name="opvet")
    for rule, cases in sorted(suites.items()):
        SubElement(root, "testsuite", name=one_line(rule)).extend(cases)
    for group in (root, *root):
        for total, tag in (("tests", "testcase"), ("failures", "failure"), ("skipped", "skipped")):
            group.set(total, str(len(list(group.iter(tag)))))
        group.set("errors", "0")
    indent(root)
    # ASCII, so that the declaration is true in whatever encoding the text is then written.
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="us-ascii").decode()}\n'


def _quiet_case(report: Report, rule: str) -> Element:
    """For a rule with no finding. It passes only for the code that was read."""
    is_partial = any(not gap.rule for gap in report.gaps)
    name = "no findings in the code that was read" if is_partial else "no findings"
    case = Element("testcase", name=name, classname=one_line(f"opvet.{rule}"))
    if report.nothing_checked:
        SubElement(case, "skipped", message=NOTHING_CHECKED)
    return case


def _cases(report: Report) -> Iterator[tuple[str, Element]]:
    for finding in report.findings:
        case = _finding_case(finding)
        failure = SubElement(case, "failure", type=finding.severity.value, message=one_line(finding.message))
        failure.text = explanation(finding)
        yield finding.rule, case
    for finding in report.accepted:
        case = _finding_case(finding)
        SubElement(case, "skipped", message=one_line(f"accepted by the baseline: {finding.message}"))
        yield finding.rule, case
    for api, cells in report.summary.get("matrix", {}).items():
        for check, cell in cells.items():
            if cell["status"] in ("passed", "refused", "not_run"):
                case = Element("testcase", name=one_line(api))
                if cell["status"] == "not_run":
                    SubElement(case, "skipped", message=one_line(f"not run: {cell.get('reason') or ''}"))
                yield check, case
    for gap in report.gaps:
        if not _is_skipped_cell(report, gap):
            yield gap.rule or _GAPS_SUITE, _gap_case(gap)


def _is_skipped_cell(report: Report, gap: Gap) -> bool:
    """Whether a probe's map already gives a skipped case for it."""
    cell = report.summary.get("matrix", {}).get(gap.api, {}).get(gap.rule, {})
    return bool(cell.get("status") == "not_run" and cell.get("reason") == gap.reason)


def _gap_case(gap: Gap) -> Element:
    name = f"{gap.api} ({gap.reason})" if gap.api else gap_place(gap) or "not run"
    case = Element("testcase", name=one_line(name))
    if gap.path:
        case.set("file", one_line(gap.path))
    if gap.line:
        case.set("line", str(gap.line))
    SubElement(case, "skipped", message=describe_gap(gap))
    return case


def _finding_case(finding: Finding) -> Element:
    """Named by id and not by line, so that a server's history of the case survives edits."""
    case = Element("testcase", name=one_line(f"{finding.subject} [{finding.id}]".lstrip()))
    if finding.locations:
        case.set("file", one_line(finding.locations[0].path))
        case.set("line", str(finding.locations[0].line))
    return case
