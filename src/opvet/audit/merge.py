"""Merge what each checked file raised, so that one defect is one finding."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace

from opvet.audit.api import FAULT_LABELS, LIKEWISE, Site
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
            if outside := [edit.path for edit in found.fix if edit.path not in audited]:
                name = outside[0].rpartition("/")[2]
                raised = raised.unfixed(f"by hand, or audit {name} too, because it must change as well")
            merged[key] = _combine(merged[key], raised) if key in merged else raised
    return list(merged.values())


def _combine(first: Raised, second: Raised) -> Raised:
    """The graver one speaks. Both must have a fix for either to be safe."""
    if second.severity.rank < first.severity.rank:
        first, second = second, first
    # Each caller shows where it cuts its own values.
    shown = {site[:2] for site in (first.diagnostic.site, *first.diagnostic.related)}
    cuts = [
        site for site in second.diagnostic.related if site.label in FAULT_LABELS and site[:2] not in shown
    ]
    first = _with_sites(first, cuts)
    if first.diagnostic.fix and not second.diagnostic.fix:
        return first.unfixed(second.diagnostic.details.get("fix", "by hand"))
    return first


def join_shared(raised: list[Raised]) -> list[Raised]:
    """One parameter is one finding, whoever calls it. The first of its gravest calls leads."""
    groups: dict[object, list[Raised]] = defaultdict(list)
    for number, each in enumerate(raised):
        groups[(each.rule, each.diagnostic.shape) if each.diagnostic.is_shared else number].append(each)
    joined = []
    for group in groups.values():
        lead, *others = sorted(group, key=lambda each: (each.severity.rank, each.diagnostic.site[:2]))
        sites = [site for each in others for site in _faulty_sites(each)]
        shown = {site[:2] for site in _faulty_sites(lead)}
        joined.append(_with_sites(lead, [site for site in dict.fromkeys(sites) if site[:2] not in shown]))
    return joined


def _faulty_sites(raised: Raised) -> list[Site]:
    found = raised.diagnostic
    return [
        found.site._replace(label=LIKEWISE),
        *(site for site in found.related if site.label in FAULT_LABELS),
    ]


def _with_sites(raised: Raised, sites: list[Site]) -> Raised:
    found = raised.diagnostic
    return raised._replace(diagnostic=replace(found, related=(*found.related, *sites))) if sites else raised
