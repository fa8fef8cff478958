"""SARIF 2.1.0, for code scanning services and editors."""

import inspect
import json
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

from opvet import __version__
from opvet.findings.model import Finding, Location, Report
from opvet.findings.phrases import labelled_lines, one_line, printable

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"


def to_sarif(report: Report) -> str:
    names = sorted({*report.rules, *(finding.rule for finding in report.findings)})
    rules = [_rule(name, report.rules.get(name, "")) for name in names]
    run = {
        "tool": {"driver": {"name": "opvet", "version": __version__, "rules": rules}},
        "results": [_result(finding, names.index(finding.rule)) for finding in report.findings],
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _message(text: str) -> dict[str, str]:
    """Braces would be placeholders (section 3.11.5), and `[text](target)` a link (3.11.6)."""
    text = printable(text).replace("{", "{{").replace("}", "}}")
    return {"text": re.sub(r"([\\\[\]])", r"\\\1", text) if "](" in text else text}


def _rule(name: str, documentation: str) -> dict[str, Any]:
    documentation = inspect.cleandoc(documentation) or name
    headline = _message(" ".join(documentation.split("\n\n")[0].split()))
    return {
        "id": name,
        "shortDescription": headline,
        "fullDescription": headline,
        "help": _message(documentation),
    }


def _result(finding: Finding, rule_index: int) -> dict[str, Any]:
    details = [f"{label}: {value}" for label, value in labelled_lines(finding).items()]
    # Code scanning drops a result that is in no file, so a probe's finding points at its repro.
    places = finding.locations or ((Location(finding.repro, 1),) if finding.repro else ())
    primary = _location(places[0]) if places else {}
    if apis := dict.fromkeys(finding.apis):
        primary["logicalLocations"] = [{"fullyQualifiedName": api, "kind": "function"} for api in apis]
    return {
        "ruleId": finding.rule,
        "ruleIndex": rule_index,
        "level": finding.severity.value,
        "message": _message("\n".join([one_line(finding.message), *details])),
        "locations": [primary] if primary else [],
        "relatedLocations": [{"id": n, **_location(place)} for n, place in enumerate(places[1:], 1)],
        "partialFingerprints": {"opvetId/v1": finding.id},
    }


def _location(location: Location) -> dict[str, Any]:
    path = Path(location.path)
    uri = path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))
    region: dict[str, Any] = {"startLine": location.line}
    if location.source:
        region["snippet"] = {"text": one_line(location.source)}
    physical = {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}
    return {**physical, "message": _message(location.label)} if location.label else physical
