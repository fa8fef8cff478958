"""The pieces of text that every format shares."""

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from opvet.findings.model import Finding, Gap, GapKind, Location

DEFAULT_OUT = "opvet-out"
NO_FAMILY = "no family"
# The details that say what can be done. They come last, after what happened and where.
REMEDY_LABELS = ("audit", "fix", "repro", "next")
NOTHING_CHECKED = "nothing that was asked for could be checked"
# Controls, line separators, overrides of writing direction, and what UTF-8 or XML cannot hold.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def one_line(text: str) -> str:
    """`text` with each character that a terminal or a parser would act on spelled out, such as `\\x1b`."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\t", " "))


def printable(text: str) -> str:
    """As `one_line`, but line breaks stay."""
    return "\n".join(map(one_line, text.replace("\r\n", "\n").expandtabs(4).split("\n")))


def plural(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def run_option(place: Path) -> str:
    """What a command needs to find this output folder or run file. Nothing for the default folder."""
    return "" if place.absolute() == Path(DEFAULT_OUT).absolute() else f" --run {shlex.quote(str(place))}"


def listing(names: Sequence[str], most: int, separator: str = ", ") -> str:
    more = len(names) - most
    return separator.join(names[:most]) + (f" and {more:,} more" if more > 0 else "")


def place_of(location: Location) -> str:
    """Its file and line. A file far from the working directory reads better by its whole path."""
    path = min(location.path, os.path.abspath(location.path), key=len)  # noqa: PTH100 - links stay as given
    return one_line(f"{path}:{location.line}")


def by_family(findings: Iterable[Finding]) -> dict[str, list[Finding]]:
    """Each family comes where its first finding did."""
    families: dict[str, list[Finding]] = {}
    for finding in findings:
        families.setdefault(finding.family or NO_FAMILY, []).append(finding)
    return families


def labelled_lines(finding: Finding) -> dict[str, str]:
    """The details that have a value, then the repro, and what to do next."""
    lines = {**finding.details, "repro": finding.repro}
    lines["next"] = lines.pop("next", None)
    return {one_line(label): printable(value) for label, value in lines.items() if value}


def gap_place(gap: Gap) -> str:
    """Its file and lines, or its API. Empty for a rule that did not run at all."""
    if not gap.line:
        return gap.path or gap.api
    return f"{gap.path}:{gap.line}" if gap.end_line == gap.line else f"{gap.path}:{gap.line}-{gap.end_line}"


def describe_gap(gap: Gap) -> str:
    if gap.rule:
        what = f"{gap.rule} did not run"
    else:
        what = "skipped" if gap.kind is GapKind.SKIPPED else "not checked"
    return one_line(": ".join(filter(None, [gap_place(gap), what, gap.reason])))


def explanation(finding: Finding, *, first_location: int = 0) -> str:
    """A finding's message, locations and details, as plain lines."""
    places = [one_line(f"{at.path}:{at.line} {at.label}").rstrip() for at in finding.locations]
    details = [f"{label}: {value}" for label, value in labelled_lines(finding).items()]
    return "\n".join([one_line(finding.message), *places[first_location:], *details])
