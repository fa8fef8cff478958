"""Choose an output format, by name or by a file's ending."""

import json
import os
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path

from opvet.errors import OpvetError
from opvet.files import write_atomically
from opvet.findings.model import Report


class Format(StrEnum):
    TEXT = "text"
    CONCISE = "concise"
    JSON = "json"
    SARIF = "sarif"
    GITHUB = "github"
    JUNIT = "junit"
    HTML = "html"


_ENDINGS = {
    ".html": Format.HTML,
    ".json": Format.JSON,
    ".sarif": Format.SARIF,
    ".xml": Format.JUNIT,
    ".txt": Format.TEXT,
}


def render(report: Report, output_format: Format | str) -> str:
    """The report in one format, with no colour."""
    if output_format not in list(Format):
        raise OpvetError(f"{output_format!r} is not a format; choose from {', '.join(Format)}")
    return _writer(Format(output_format))(report)


def save_report(report: Report, path: str | os.PathLike[str]) -> None:
    """Write the report in the format that the ending names: .html, .json, .sarif, .xml (JUnit) or .txt."""
    write_atomically(Path(path), render(report, format_of(Path(path))).encode())


def format_of(path: Path) -> Format:
    name = path.name.lower().replace(".sarif.json", ".sarif")
    if (found := _ENDINGS.get(Path(name).suffix)) is None:
        raise OpvetError(f"cannot tell the format of {path}; end its name in one of {', '.join(_ENDINGS)}")
    return found


def _writer(output_format: Format) -> Callable[[Report], str]:
    # Imported late: every process that makes a finding imports this package, and few of them print.
    from opvet.findings import github, html, junit, sarif, text

    return {
        Format.TEXT: text.to_text,
        Format.CONCISE: text.to_concise,
        Format.JSON: lambda report: json.dumps(report.to_json(), indent=2) + "\n",
        Format.SARIF: sarif.to_sarif,
        Format.GITHUB: github.to_github,
        Format.JUNIT: junit.to_junit,
        Format.HTML: html.to_html,
    }[output_format]
