"""What the audit finds in the places that a probe's findings point to."""

import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import NamedTuple

from opvet.audit.checker import paused_collector
from opvet.audit.engine import AuditOutcome, run
from opvet.audit.fixes.patch import make_patch
from opvet.audit.job import plan
from opvet.audit.report import findings
from opvet.audit.results import Raised
from opvet.findings import Finding, Location, Report
from opvet.findings.phrases import plural
from opvet.registry.folders import paddle_root
from opvet.registry.tree import existing
from opvet.source.files import UnreadableSource, is_source
from opvet.source.tree import SourceTree
from opvet.target.messages import missing_dtype

# For each rule, the probe's checks whose failures it can explain.
_EXPLAINS = {
    "*-empty-guard": ("empty",),
    "unwritten-output": ("empty",),
    "int32-*": ("large-shape", "large-tensor"),
    "missing-grad-dtype": (),  # these two go by the dtype that the error names
    "missing-amp-dtype": (),
}
_MOST_RELATED = 3
_MOST_OTHERS = 1


class _Audited(NamedTuple):
    finding: Finding
    raised: Raised


class _Extent(NamedTuple):
    path: str
    lines: range


class _Fix(NamedTuple):
    files: tuple[str, ...]
    rule: str

    @property
    def command(self) -> str:
        paths = [f"./{path}" if path.startswith("-") else path for path in map(os.path.relpath, self.files)]
        return shlex.join(["opvet", "audit", *paths, "--rule", self.rule, "--fix"])


@paused_collector()
def attach(report: Report, tree: str | os.PathLike[str]) -> Report:
    """Add to a probe's findings what the audit finds in their functions and registrations.

    A finding gains locations and `details["audit"]`. Where the audit can mend what may explain it,
    `details["fix"]` is the command that does. Nothing in the tree is written.
    """
    root = paddle_root(existing(tree)) or existing(tree)
    sources = SourceTree(root)
    extents = [list(_extents(sources, finding)) for finding in report.findings]
    files = sorted({extent.path for own in extents for extent in own})
    if not files:
        return report
    # A header that is named would be read with all of its users, and its kernel's file is here already.
    job = replace(plan(files, list(_EXPLAINS), None, None, cache=True), paths=(root,))
    audited, fixable = _audited(run(job)), cache(_fixable)
    extended = (
        _extended(finding, _within(audited, own), fixable)
        for finding, own in zip(report.findings, extents, strict=True)
    )
    return replace(report, findings=tuple(extended))


def _extended(finding: Finding, inside: list[_Audited], fixable: Callable[[_Fix], set[str]]) -> Finding:
    if not inside:
        return finding
    related = [each for each in inside if _explains(each.finding, finding)]
    others = [each for each in inside if each not in related]
    shown = related[:_MOST_RELATED] or others[:_MOST_OTHERS]
    details = {"audit": _summary(related, others)}
    if related and (fix := _fix_of(related[0])) and related[0].finding.id in fixable(fix):
        details["fix"] = fix.command
    return replace(
        finding,
        locations=(*finding.locations, *(_location(each.finding) for each in shown)),
        details={**finding.details, **details},
    )


def _extents(sources: SourceTree, finding: Finding) -> Iterator[_Extent]:
    """Each location's whole function or functor, or else its line alone, as for a registration."""
    if finding.is_about_file or "audit" in finding.details:
        return
    for location in finding.locations:
        path = Path(location.path).resolve()
        if not (is_source(path.name) and path.is_relative_to(sources.root)):
            continue
        with suppress(UnreadableSource):
            file = sources.file(str(path))
            defined = (each for each in file.declarations if each.body or each.kind == "record")
            spans = (range(file.line_of(each.start), file.line_of(each.end - 1) + 1) for each in defined)
            alone = range(location.line, location.line + 1)
            yield _Extent(str(path), next((lines for lines in spans if location.line in lines), alone))


def _audited(outcome: AuditOutcome) -> list[_Audited]:
    """The gravest first, and among those the ones with a fix."""
    pairs = map(_Audited, findings(outcome), outcome.raised)
    return sorted(pairs, key=lambda each: (each.finding.severity.rank, not each.raised.diagnostic.fix))


def _within(audited: list[_Audited], extents: list[_Extent]) -> list[_Audited]:
    """In the order of the extents."""
    inside = {
        each.finding.id: each
        for path, lines in extents
        for each in audited
        if (site := each.raised.diagnostic.site).path == path and site.line in lines
    }
    return list(inside.values())


def _explains(audited: Finding, probed: Finding) -> bool:
    if audited.rule.endswith("-dtype"):
        dtype = missing_dtype(probed.details.get("happened", ""))
        return audited.kernels[0] in probed.kernels and dtype in audited.message.replace(",", " ").split()
    checks = next((checks for rules, checks in _EXPLAINS.items() if fnmatchcase(audited.rule, rules)), ())
    return not set(checks).isdisjoint(probed.checks)


def _summary(related: list[_Audited], others: list[_Audited]) -> str:
    parts = [f"{each.finding.rule}: {each.finding.message}" for each in related[:1]]
    if related[1:]:
        parts.append(f"{len(related) - 1} more that may explain it")
    if others:
        rules = ", ".join(dict.fromkeys(each.finding.rule for each in others))
        parts.append(f"{plural(len(others), 'unrelated finding')} in this code ({rules})")
    return "; ".join(parts)


def _location(audited: Finding) -> Location:
    return replace(audited.locations[0], label=f"audit: {audited.rule}")


def _fix_of(audited: _Audited) -> _Fix | None:
    found = audited.raised.diagnostic
    files = tuple(sorted({found.site.path, *(edit.path for edit in found.fix)}))
    return _Fix(files, audited.finding.rule) if found.fix else None


def _fixable(fix: _Fix) -> set[str]:
    """The findings, by id, that this very command mends. A fix that is on offer can still be refused."""
    job = plan(fix.files, [fix.rule], None, None, cache=True)
    outcome = run(job)
    offered = {each.finding.id for each in _audited(outcome) if each.raised.diagnostic.fix}
    patch = make_patch(job, outcome, lambda whole: whole, None, dispatch=False)
    return offered - patch.refused.keys() if patch.changes else set()
