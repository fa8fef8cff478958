"""SARIF 2.1.0, for code scanning services and editors."""

import inspect
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from opvet import __version__
from opvet.findings.model import Finding, Gap, Location, Report
from opvet.findings.phrases import NOTHING_CHECKED, describe_gap, labelled_lines, one_line, printable

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"


def to_sarif(report: Report) -> str:
    names = sorted({*report.rules, *(finding.rule for finding in report.findings)})
    rules = [_rule(name, report.rules.get(name, "")) for name in names]
    run = {
        "tool": {"driver": {"name": "opvet", "version": __version__, "rules": rules}},
        "invocations": [_invocation(report, names)],
        "results": [_result(finding, names.index(finding.rule)) for finding in report.findings],
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _message(text: str, links: Sequence[str] = ()) -> dict[str, str]:
    """Braces would be placeholders (section 3.11.5), and `[text](target)` a link (3.11.6).

    Each of `links` gets a line that links to the related location of its number, counted from 1.
    """
    text = printable(text)
    if links or "](" in text:
        text = _without_links(text)
    lines = [text, *(f"[{_without_links(one_line(link))}]({n})" for n, link in enumerate(links, 1))]
    return {"text": "\n".join(lines).replace("{", "{{").replace("}", "}}")}


def _without_links(text: str) -> str:
    return re.sub(r"([\\\[\]])", r"\\\1", text)


def _rule(name: str, documentation: str) -> dict[str, Any]:
    documentation = inspect.cleandoc(documentation) or name
    headline = _message(" ".join(documentation.split("\n\n")[0].split()))
    return {
        "id": name,
        "shortDescription": headline,
        "fullDescription": headline,
        # Help takes no arguments and is rendered as it stands, so the examples keep their single braces.
        "help": {**_message(documentation), "markdown": printable(documentation)},
    }


def _invocation(report: Report, rules: list[str]) -> dict[str, Any]:
    notifications = [_notification(gap, rules) for gap in report.gaps]
    if report.nothing_checked:
        notifications.insert(0, {"level": "error", "message": _message(NOTHING_CHECKED)})
    return {"executionSuccessful": not report.nothing_checked, "toolExecutionNotifications": notifications}


def _notification(gap: Gap, rules: list[str]) -> dict[str, Any]:
    notification: dict[str, Any] = {
        "level": "warning",
        "message": _message(describe_gap(gap)),
    }
    if gap.rule in rules:
        notification["associatedRule"] = {"id": gap.rule, "index": rules.index(gap.rule)}
    if gap.path:
        physical: dict[str, Any] = {"artifactLocation": {"uri": _uri(gap.path)}}
        if gap.line:
            physical["region"] = {"startLine": gap.line, "endLine": gap.end_line}
        notification["locations"] = [{"physicalLocation": physical}]
    elif gap.api:
        notification["locations"] = [{"logicalLocations": [_api(gap.api)]}]
    return notification


def _result(finding: Finding, rule_index: int) -> dict[str, Any]:
    details = [f"{label}: {value}" for label, value in labelled_lines(finding).items()]
    # Code scanning drops a result that is in no file, so a probe's finding points at its repro.
    places = finding.locations or ((Location(finding.repro, 1),) if finding.repro else ())
    primary = _location(places[0]) if places else {}
    if apis := dict.fromkeys(finding.apis):
        primary["logicalLocations"] = [_api(api) for api in apis]
    # Code scanning shows a related location only where the message links to it.
    links = [f"{Path(place.path).name}:{place.line} {place.label}".rstrip() for place in places[1:]]
    return {
        "ruleId": finding.rule,
        "ruleIndex": rule_index,
        "level": finding.severity.value,
        "message": _message("\n".join([one_line(finding.message), *details]), links),
        "locations": [primary] if primary else [],
        "relatedLocations": [{"id": n, **_location(place)} for n, place in enumerate(places[1:], 1)],
        "partialFingerprints": {"opvetId/v1": finding.id},
    }


def _api(name: str) -> dict[str, str]:
    return {"fullyQualifiedName": name, "kind": "function"}


def _uri(name: str) -> str:
    path = Path(name)
    return path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))


def _location(location: Location) -> dict[str, Any]:
    region: dict[str, Any] = {"startLine": location.line}
    if location.source:
        region["snippet"] = {"text": one_line(location.source)}
    physical = {"physicalLocation": {"artifactLocation": {"uri": _uri(location.path)}, "region": region}}
    return {**physical, "message": _message(location.label)} if location.label else physical
