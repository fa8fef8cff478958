"""Merge what each checked file raised, so that one defect is one finding."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from opvet.audit.checker import PROJECT
from opvet.audit.results import FileResult, Raised


def merge_results(results: Mapping[str, FileResult], audited: set[str]) -> list[Raised]:
    """A defect in a header is met through each file that includes it, and is one finding."""
    followed = set().union(*(result.followed for result in results.values()))
    followed.difference_update(*(result.unfollowed for result in results.values()))
    merged: dict[object, Raised] = {}
    for path, result in results.items():
        seen: Counter[object] = Counter()
        for raised in result.raised:
            found = raised.diagnostic
            reaches = path == PROJECT or any(site.path in audited for site in (found.site, *found.related))
            if found.unless_followed in followed or not reaches:
                continue
            same = (raised.rule, found.site[:2], found.identity or found.message)
            seen[same, found.unless_followed] += 1
            key = (same, seen[same, found.unless_followed])
            if path != PROJECT and (outside := [edit.path for edit in found.fix if edit.path not in audited]):
                name = outside[0].rpartition("/")[2]
                raised = _unfixed(raised, f"by hand, or audit {name} too, because it must change as well")
            merged[key] = _combine(merged[key], raised) if key in merged else raised
    return list(merged.values())


def _combine(first: Raised, second: Raised) -> Raised:
    """The graver one speaks. Both must have a fix for either to be safe."""
    if second.severity.rank < first.severity.rank:
        first, second = second, first
    if first.diagnostic.fix and not second.diagnostic.fix:
        return _unfixed(first, second.diagnostic.details.get("fix", "by hand"))
    return first


def _unfixed(raised: Raised, why: str) -> Raised:
    found = raised.diagnostic
    return raised._replace(diagnostic=replace(found, fix=(), details={**found.details, "fix": why}))
