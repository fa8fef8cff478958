"""A finding as the text of an issue, with the two fields of Paddle's bug report form."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from opvet import __version__
from opvet.findings import Finding, Location
from opvet.findings.phrases import listing, one_line

_DESCRIPTION = "### bug描述 Describe the Bug"
_SUPPLEMENT = "### 其他补充信息 Additional Supplementary Information"
_MOST_APIS = 20


def issue_text(finding: Finding, script: str, summary: Mapping[str, Any]) -> str:
    """Markdown. Its first line is the title."""
    seen = [
        f"{label:<9} {one_line(finding.details[label])}"
        for label in ("call", "happened", "expected")
        if label in finding.details
    ]
    parts = [f"# {_inline(finding.message)}", _DESCRIPTION, _fenced("\n".join(seen), "text")]
    if script:
        parts += ["This script fails now, and exits 0 once the defect is fixed:", _fenced(script, "python")]
    else:
        parts.append("No script shows it alone. It was seen after other calls in the same process.")
    facts = [
        _inline(f"Paddle {summary['paddle']}, commit {summary['commit']}, on {summary['device']}"),
        *_spread(finding),
        *(_place(place, summary["source"]) for place in finding.locations),
        f"Found by opvet {__version__}: check {_code(finding.rule)}, finding {finding.short_id}",
    ]
    return "\n\n".join([*parts, _SUPPLEMENT, "\n".join(f"- {fact}" for fact in facts)]) + "\n"


def _spread(finding: Finding) -> list[str]:
    facts = []
    if finding.kernels:
        facts.append(f"Kernels: {', '.join(_code(kernel.name) for kernel in finding.kernels)}")
    if others := finding.apis[1:]:
        facts.append(f"Also through: {listing(list(map(_code, others)), _MOST_APIS)}")
    titles = dict.fromkeys(part.message for part in finding.parts)
    return facts + [f"Probably the same cause: {_inline(title)}" for title in list(titles)[1:]]


def _place(place: Location, tree: str | None) -> str:
    """By its path in Paddle's repository, since the reader has no use for the reporter's folders."""
    path = Path(place.path).resolve()
    if tree and path.is_relative_to(tree):
        shown = path.relative_to(tree).as_posix()
    elif installed := re.search(r"-packages/(paddle/.*)", path.as_posix()):
        shown = f"python/{installed[1]}"
    else:
        shown = path.name
    return f"Source: {_code(f'{shown}:{place.line}')} {_inline(place.label)}".rstrip()


def _inline(text: str) -> str:
    """Words that Markdown would act on, such as `__setitem__`, become code."""
    return " ".join(map(_word, one_line(text).split()))


def _word(word: str) -> str:
    bare = word.removesuffix(",")
    return _code(bare) + word[len(bare) :] if re.search(r"[_*`\[<&\\~@#]|::", bare) else word


def _code(text: str) -> str:
    ticks = _ticks(text, 1)
    padding = " " if "`" in text else ""
    return f"{ticks}{padding}{one_line(text)}{padding}{ticks}"


def _fenced(text: str, language: str) -> str:
    return f"{_ticks(text, 3)}{language}\n{text.rstrip()}\n{_ticks(text, 3)}"


def _ticks(text: str, least: int) -> str:
    """More backticks than any run of them in the text."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
