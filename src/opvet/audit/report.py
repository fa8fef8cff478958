"""Turn an audit's outcome into findings with stable ids, and sum it up."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from opvet.audit.api import INTERNAL_ERROR, UNREAD_REGISTRATION, Site, all_rules
from opvet.audit.config import is_top
from opvet.audit.engine import AuditOutcome
from opvet.audit.gaps import all_gaps, project_gaps, scope_of, skipped_files, unparsed_lines
from opvet.audit.job import AuditJob
from opvet.audit.manual import rule_docs
from opvet.audit.results import Raised
from opvet.findings import Finding, Gap, GapKind, Impact, Location, Report, Severity
from opvet.findings.model import finding_id
from opvet.findings.phrases import describe_gap, gap_place, plural
from opvet.source.files import UnreadableSource
from opvet.source.lexer import TOO_DEEP, TOO_LONG

_LONGEST_LINE = 240
_ALWAYS_LISTED = (INTERNAL_ERROR, TOO_DEEP, TOO_LONG, UNREAD_REGISTRATION)


def findings(outcome: AuditOutcome) -> list[Finding]:
    """One for each of `outcome.raised`, in order."""
    shown = cache(os.path.relpath)

    @cache
    def lines(path: str) -> list[bytes]:
        try:
            return outcome.tree.content(path).split(b"\n")
        except UnreadableSource:
            return []

    def line_at(site: Site) -> bytes:
        return b"".join(lines(site.path)[site.line - 1 : site.line]).rstrip()

    def location(site: Site) -> Location:
        return Location(
            shown(site.path), site.line, site.label, _cut(line_at(site).decode("utf-8-sig", "replace"))
        )

    anchored = is_top(outcome.tree.root)
    seen: Counter[tuple[str, ...]] = Counter()
    result = []
    for raised in outcome.raised:
        rule, severity, found = raised
        locations = tuple(map(location, (found.site, *found.related)))
        identity = found.identity or ("".join(locations[0].source.split()),)
        key = (rule, outcome.tree.relative(found.site.path), *identity)
        seen[key] += 1
        # A root that was guessed depends on the working directory, and an id must not.
        file = key[1] if anchored else key[1].rpartition("/")[2]
        name = finding_id(rule, file, *identity, str(seen[key]))
        shape = finding_id(rule, "" if found.is_shared else file, *found.shape) if found.shape else ""
        finding = Finding(
            name,
            rule,
            severity,
            found.message,
            (),
            found.kernels,
            locations,
            None,
            found.details,
            shape=shape,
            impact=all_rules()[rule].impact if rule in all_rules() else Impact.ERROR,
            callers=tuple(map(shown, _callers(outcome, raised))),
        )
        if "\N{REPLACEMENT CHARACTER}" in locations[0].source:
            # Baselines of opvet 0.1.0 hold a digest of such a line as GB18030.
            finding = replace(finding, former_source=_cut(line_at(found.site).decode("gb18030", "replace")))
        result.append(finding)
    return result


def _callers(outcome: AuditOutcome, raised: Raised) -> list[str]:
    found, rule = raised.diagnostic, all_rules().get(raised.rule)
    others = {site.path for site in found.related} - {found.site.path}
    # A rule for the whole project reads the same files, whichever are named.
    if not others or not rule or rule.subject == "project":
        return []
    return sorted(others - outcome.tree.closure(found.site.path))


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_LINE else text[:_LONGEST_LINE] + "..."


def build_report(
    job: AuditJob, outcome: AuditOutcome, *more: str, nothing_checked: bool, **extra: Any
) -> Report:
    """`more` and `extra` are further lines and keys for the summary."""
    severities = Counter(raised.severity for raised in outcome.raised)
    summary = {
        "files": len(outcome.files),
        "cached": outcome.cached,
        "rules": list(job.rules),
        **{f"{severity}s": severities[severity] for severity in Severity},
        "fixable": sum(bool(raised.diagnostic.fix) for raised in outcome.raised),
        "suppressed": outcome.suppressed,
        "skipped": [{"path": gap.path, "reason": gap.reason} for gap in skipped_files(outcome)],
        "unparsed": [
            {"path": gap.path, "line": gap.line, "end_line": gap.end_line, "reason": gap.reason}
            for gap in unparsed_lines(outcome)
        ],
        "not_run": [
            f"{gap_place(gap)}: {gap.reason}" if gap.path else describe_gap(gap)
            for gap in project_gaps(outcome)
        ],
        **extra,
    }
    gaps = all_gaps(outcome)
    total = "Nothing could be checked." if nothing_checked else _total(summary)
    return Report(
        tuple(findings(outcome)),
        summary,
        (*urgent_gap_lines(gaps), total, *unparsed_count(gaps), *more),
        rules={name: text for name, text in rule_docs().items() if name in job.rules},
        scope=scope_of(job, outcome),
        gaps=gaps,
        nothing_checked=nothing_checked,
    )


def _total(summary: dict[str, Any]) -> str:
    counts = [plural(summary[f"{severity}s"], severity) for severity in Severity if summary[f"{severity}s"]]
    total = f"{', '.join(counts) or 'No findings'} in {plural(summary['files'], 'file')}"
    if summary["suppressed"]:
        total += f"; {summary['suppressed']} suppressed"
    if summary["fixable"]:
        total += f"; {summary['fixable']} can be fixed with --fix"
    return total + "."


def is_only_counted(gap: Gap) -> bool:
    """Most large trees have some syntax that is not understood, so a summary does not list each place."""
    return gap.kind is GapKind.UNPARSED and not gap.reason.startswith(_ALWAYS_LISTED)


def urgent_gap_lines(gaps: Sequence[Gap]) -> list[str]:
    return [describe_gap(gap) for gap in gaps if not is_only_counted(gap)]


def unparsed_count(gaps: Sequence[Gap]) -> list[str]:
    """One line of a summary, or none."""
    unparsed = [gap for gap in gaps if gap.kind is GapKind.UNPARSED]
    if not unparsed:
        return []
    lines = plural(
        len({(gap.path, n) for gap in unparsed for n in range(gap.line, gap.end_line + 1)}), "line"
    )
    files = plural(len({gap.path for gap in unparsed}), "file")
    return [f"Not parsed, so not checked: {lines} in {files}; --show-unparsed lists them."]
