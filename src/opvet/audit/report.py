"""Turn an audit's outcome into findings with stable ids, and sum it up."""

import os
from collections import Counter
from functools import cache
from typing import Any

from opvet.audit.api import INTERNAL_ERROR, Site
from opvet.audit.config import is_top
from opvet.audit.engine import AuditOutcome
from opvet.audit.job import AuditJob
from opvet.audit.manual import rule_docs
from opvet.findings import Finding, Location, Report, Scope, Severity
from opvet.findings.model import finding_id
from opvet.findings.phrases import plural
from opvet.source.files import UnreadableSource

_LONGEST_LINE = 240


def findings(outcome: AuditOutcome) -> list[Finding]:
    """One for each of `outcome.raised`, in order."""
    shown = cache(os.path.relpath)

    @cache
    def lines(path: str) -> list[bytes]:
        try:
            return outcome.tree.content(path).split(b"\n")
        except UnreadableSource:
            return []

    def location(site: Site) -> Location:
        text = lines(site.path)[site.line - 1 : site.line]
        return Location(shown(site.path), site.line, site.label, _readable(text[0]) if text else "")

    anchored = is_top(outcome.tree.root)
    seen: Counter[tuple[str, ...]] = Counter()
    result = []
    for rule, severity, found in outcome.raised:
        locations = tuple(map(location, (found.site, *found.related)))
        identity = found.identity or ("".join(locations[0].source.split()),)
        key = (rule, outcome.tree.relative(found.site.path), *identity)
        seen[key] += 1
        # A root that was guessed depends on the working directory, and an id must not.
        name = finding_id(rule, key[1] if anchored else key[1].rpartition("/")[2], *identity, str(seen[key]))
        result.append(
            Finding(name, rule, severity, found.message, (), found.kernels, locations, None, found.details)
        )
    return result


def _readable(line: bytes) -> str:
    line = line.removeprefix(b"\xef\xbb\xbf").rstrip()
    try:
        text = line.decode()
    except UnicodeDecodeError:
        text = line.decode("gb18030", "replace")
    return text if len(text) <= _LONGEST_LINE else text[:_LONGEST_LINE] + "..."


def build_report(job: AuditJob, outcome: AuditOutcome, *more: str, **extra: Any) -> Report:
    """`more` and `extra` are further lines and keys for the summary."""
    unparsed = [
        {"path": os.path.relpath(path), "line": first, "end_line": last, "reason": reason}
        for path, parts in outcome.unread.items()
        for first, last, reason in parts
    ]
    severities = Counter(raised.severity for raised in outcome.raised)
    summary = {
        "files": len(outcome.files),
        "cached": outcome.cached,
        "rules": list(job.rules),
        **{f"{severity}s": severities[severity] for severity in Severity},
        "fixable": sum(bool(raised.diagnostic.fix) for raised in outcome.raised),
        "suppressed": outcome.suppressed,
        "skipped": [{"path": os.path.relpath(path), "reason": why} for path, why in outcome.skipped.items()],
        "unparsed": unparsed,
        "not_run": outcome.notes,
        **extra,
    }
    docs = {name: text for name, text in rule_docs().items() if name in job.rules}
    lines = (*_summary_lines(summary), *more)
    return Report(tuple(findings(outcome)), summary, lines, rules=docs, scope=_scope(job, outcome))


def _scope(job: AuditJob, outcome: AuditOutcome) -> Scope:
    """What was looked at in full, so that a baseline's entries there can be called fixed."""
    doubtful = {path for path, parts in outcome.unread.items() if any(_is_grave(part[2]) for part in parts)}
    paths = frozenset(map(os.path.relpath, set(outcome.files) - doubtful))
    ran = [name for name in job.rules if not any(note.startswith(f"{name} ") for note in outcome.notes)]
    return Scope(
        dict.fromkeys(ran, paths), folders=tuple(os.path.relpath(p) for p in job.paths if p.is_dir())
    )


def _is_grave(reason: str) -> bool:
    return reason.startswith((INTERNAL_ERROR, "nested", "too "))


def _summary_lines(summary: dict[str, Any]) -> list[str]:
    lines = [f"{each['path']}: skipped: {each['reason']}" for each in summary["skipped"]]
    unparsed = summary["unparsed"]
    grave = [part for part in unparsed if _is_grave(part["reason"])]
    lines += [*map(describe_unparsed, grave), *summary["not_run"]]
    counts = [plural(summary[f"{severity}s"], severity) for severity in Severity if summary[f"{severity}s"]]
    total = f"{', '.join(counts) or 'No findings'} in {plural(summary['files'], 'file')}"
    if summary["suppressed"]:
        total += f"; {summary['suppressed']} suppressed"
    if summary["fixable"]:
        total += f"; {summary['fixable']} can be fixed with --fix"
    lines.append(total + ".")
    if unparsed:
        count = len(
            {(part["path"], n) for part in unparsed for n in range(part["line"], part["end_line"] + 1)}
        )
        files = plural(len({part["path"] for part in unparsed}), "file")
        lines.append(
            f"Not parsed, so not checked: {plural(count, 'line')} in {files}; --show-unparsed lists them."
        )
    return lines


def describe_unparsed(part: dict[str, Any]) -> str:
    lines = part["line"] if part["line"] == part["end_line"] else f"{part['line']}-{part['end_line']}"
    return f"{part['path']}:{lines}: not checked: {part['reason']}"
