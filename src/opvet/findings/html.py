"""One self-contained page: a map of what ran, filters, and each finding with its repro or source."""

import base64
import hashlib
import inspect
from collections import Counter
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from itertools import takewhile
from pathlib import Path
from typing import Any

from opvet import __version__
from opvet.files import read_text
from opvet.findings.cells import LOOKS, columns_of, map_of, rows_of
from opvet.findings.model import Finding, Impact, Location, Report
from opvet.findings.phrases import REMEDY_LABELS, describe_gap, labelled_lines, plural, printable

MOST_REPRO_BYTES = 2**18
MOST_SOURCE_BYTES = 2**23
_CONTEXT_LINES = 2
_LONGEST_LINE = 300
# They are joined into one script, and each may use those before it.
_SCRIPTS = ("elements.js", "address.js", "map.js", "list.js", "scroll.js", "view.js")
_IMPACTS = {
    Impact.WRONG_RESULT: "wrong result",
    Impact.MEMORY: "memory",
    Impact.CRASH: "crash",
    Impact.ERROR: "clean error",
}


def to_html(report: Report) -> str:
    import jinja2

    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    style, script = _asset("report.css"), "\n".join(map(_asset, _SCRIPTS))
    is_probe = "matrix" in report.summary
    columns, rows = map_of(report)
    blocks: dict[str, int] = {}
    read_lines = cache(_source_lines)
    cards = [
        _card(finding, blocks, read_lines)
        | {"accepted": accepted, "rank": rank if is_probe and not accepted else None}
        for accepted, findings in ((False, report.findings), (True, report.accepted))
        for rank, finding in enumerate(sorted(findings, key=lambda finding: finding.severity.rank), 1)
    ]
    page = environment.from_string(_asset("report.html")).render(
        report=report,
        version=__version__,
        is_probe=is_probe,
        severities=Counter(finding.severity.value for finding in report.findings),
        rules={name: inspect.cleandoc(report.rules.get(name, "")) for name in columns},
        rows=rows,
        folder="" if is_probe else _common_folder(list(rows)),
        looks=LOOKS,
        totals=Counter(look for cells in rows.values() for cell in cells for look in cell.looks),
        impact_names=_IMPACTS,
        impacts=Counter(finding.impact for finding in report.findings),
        families=_family_sizes(report),
        cards=cards,
        gaps=[(gap, describe_gap(gap)) for gap in report.gaps],
        blocks=list(blocks),
        plural=plural,
        style=style,
        script=script,
        policy=f"default-src 'none'; style-src {_source_hash(style)}; script-src {_source_hash(script)}",
    )
    # ASCII, so that the page is right in whatever encoding it is then written.
    return page.encode("ascii", "xmlcharrefreplace").decode() + "\n"


def _shown(value: object) -> object:
    return printable(value) if type(value) is str else value


def _asset(name: str) -> str:
    return (files("opvet.findings") / "page" / name).read_text("ascii")


def _source_hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _family_sizes(report: Report) -> dict[str, int]:
    """How many new findings each family has, in the order of its best rank."""
    sizes = Counter(finding.family for finding in report.findings)
    return {f.family: sizes[f.family] for f in (*report.findings, *report.accepted) if f.family}


def _common_folder(paths: list[str]) -> str:
    levels = zip(*(path.split("/")[:-1] for path in paths), strict=False)
    return "".join(f"{names[0]}/" for names in takewhile(lambda names: len(set(names)) == 1, levels))


def _card(finding: Finding, blocks: dict[str, int], read_lines: Callable[[str], list[str]]) -> dict[str, Any]:
    details = labelled_lines(finding)
    script = _read_text(finding.repro, MOST_REPRO_BYTES) if (finding.repro or "").endswith(".py") else ""
    return {
        "finding": finding,
        "subjects": list(map(printable, rows_of(finding))),
        "checks": list(map(printable, columns_of(finding))),
        "before_source": {label: text for label, text in details.items() if label not in REMEDY_LABELS},
        "after_source": {label: text for label, text in details.items() if label in REMEDY_LABELS},
        "excerpts": [
            (place, _excerpt(place, read_lines(place.path) if number == 0 else []))
            for number, place in enumerate(finding.locations)
        ],
        # Repro scripts share most of their functions, so the page holds each function once.
        "repro": [
            blocks.setdefault(part, len(blocks)) for part in printable(script).split("\n\n\n") if script
        ],
    }


def _read_text(path: str | None, limit: int) -> str:
    """Nothing for a file that is gone or too large: the page still names it."""
    try:
        if path and Path(path).is_file() and Path(path).stat().st_size <= limit:
            return read_text(Path(path))
    except (OSError, ValueError):
        pass
    return ""


def _source_lines(path: str) -> list[str]:
    return _read_text(path, MOST_SOURCE_BYTES).split("\n")


def _excerpt(place: Location, lines: list[str]) -> list[tuple[int, str]]:
    """The numbered line, with its neighbours if `lines`, the file's, still has it there."""
    source = place.source.strip()
    if not source:
        return []
    if place.line > len(lines) or source not in lines[place.line - 1]:
        return [(place.line, place.source.rstrip()[:_LONGEST_LINE])]
    numbers = range(max(place.line - _CONTEXT_LINES, 1), min(place.line + _CONTEXT_LINES, len(lines)) + 1)
    return [(number, lines[number - 1].rstrip()[:_LONGEST_LINE]) for number in numbers]
