"""What checking one file, or the project, gave: plain data that a worker returns and the cache keeps."""

import json
import os
from collections.abc import Callable
from dataclasses import astuple, dataclass, field, replace
from typing import Any, NamedTuple

from opvet.audit.api import Diagnostic, Edit, Exposure, Rule, Site
from opvet.findings import Gap, GapKind, KernelRef, Severity
from opvet.source.tree import SourceTree


class Raised(NamedTuple):
    """A diagnostic with its rule. Its severity is filled in."""

    rule: str
    severity: Severity
    diagnostic: Diagnostic

    def unfixed(self, why: str) -> "Raised":
        """Without its fix. `why` is shown in its place."""
        found = self.diagnostic
        return self._replace(diagnostic=replace(found, fix=(), details={**found.details, "fix": why}))


@dataclass
class FileResult:
    raised: list[Raised] = field(default_factory=list)
    followed: list[str] = field(default_factory=list)
    unfollowed: list[str] = field(default_factory=list)
    unread: list[tuple[int, int, str]] = field(default_factory=list)
    # What else the result depends on, with its state then: paths for the project, functions' ops for a file.
    watched: dict[str, str] = field(default_factory=dict)
    gaps: list[Gap] = field(default_factory=list)  # of the project's rules, with absolute paths

    def add(self, rule: Rule, diagnostic: Diagnostic) -> None:
        self.raised.append(Raised(rule.name, diagnostic.severity or rule.severity, diagnostic))

    def dumps(self, tree: SourceTree) -> str:
        """Paths are stored from the root, so that another checkout can use the result."""
        raised = [
            [
                rule,
                severity,
                found.message,
                [
                    [tree.relative(str(path)), line, label]
                    for path, line, label in (found.site, *found.related)
                ],
                [[kernel.name, kernel.backend] for kernel in found.kernels],
                dict(found.details),
                [
                    [tree.relative(str(e.path)), e.start, e.end, e.replacement.decode("latin-1")]
                    for e in found.fix
                ],
                found.identity,
                found.shape,
                found.is_shared,
                found.unless_followed,
                found.fix_risk,
                found.fix_on_device,
                [_moved(each, tree.relative) for each in found.fix_exposures],
            ]
            for rule, severity, found in self.raised
        ]
        gaps = [astuple(gap) for gap in self.gaps]
        return json.dumps([raised, self.followed, self.unfollowed, self.unread, self.watched, gaps])

    @classmethod
    def loads(cls, text: str, tree: SourceTree) -> "FileResult":
        raised, followed, unfollowed, unread, watched, gap_rows = json.loads(text)
        root = os.path.join(tree.root, "")  # noqa: PTH118
        gaps = [Gap(GapKind(kind), *rest) for kind, *rest in gap_rows]
        return cls([_raised(row, root) for row in raised], followed, unfollowed, unread, watched, gaps)


def _raised(row: list[Any], root: str) -> Raised:
    rule, severity, message, places, kernels, details, edits, identity, shape, *plain, exposures = row
    sites = [Site(path if path[0] == "/" else root + path, line, label) for path, line, label in places]
    fix = [
        Edit(path if path[0] == "/" else root + path, a, b, text.encode("latin-1"))
        for path, a, b, text in edits
    ]
    references = tuple(KernelRef(*kernel) for kernel in kernels)
    found = Diagnostic(
        sites[0],
        message,
        tuple(sites[1:]),
        None,
        references,
        details,
        tuple(fix),
        tuple(identity),
        tuple(shape),
        *plain,
    )
    if exposures:
        moved = (
            _moved(Exposure(*each), lambda path: path if path[0] == "/" else root + path)
            for each in exposures
        )
        found = replace(found, fix_exposures=tuple(moved))
    return Raised(rule, Severity(severity), found)


def _moved(exposure: Exposure, move: Callable[[str], str]) -> Exposure:
    return exposure._replace(homes=tuple(map(move, exposure.homes)), seen=tuple(map(move, exposure.seen)))
