"""Compare the audits before and after a round: which findings stay, and which are new."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from opvet.audit.api import Edit, Severity, Site
from opvet.audit.engine import AuditOutcome
from opvet.audit.fixes.offers import Offer, edits_by_path
from opvet.audit.results import Raised
from opvet.audit.twins import without_twins
from opvet.source.patch import moved_lines, written_lines

_ELSEWHERE = 10**9


def successors(before: AuditOutcome, after: AuditOutcome, offers: Sequence[Offer]) -> dict[int, int]:
    """The place in `after` of each finding that stays. Twins share out their ids anew, so lines decide."""
    edits = edits_by_path(offers)
    waiting: dict[tuple[str, str, str], list[int]] = defaultdict(list)
    for at, raised in enumerate(after.raised):
        waiting[_key(raised)].append(at)
    found = {}
    for at, raised in enumerate(before.raised):
        path, line, _ = raised.diagnostic.site
        alike = waiting[_key(raised)]
        lines = (
            moved_lines(before.tree.content(path), edits[path], line) if alike and path in edits else [line]
        )
        for candidate in alike:
            if after.raised[candidate].diagnostic.site.line in lines:
                found[at] = candidate
                alike.remove(candidate)
                break
    return found


def _key(raised: Raised) -> tuple[str, str, str]:
    return raised.rule, raised.diagnostic.site.path, raised.diagnostic.message


def setbacks(before: AuditOutcome, after: AuditOutcome, offers: Sequence[Offer]) -> dict[int, str]:
    """Why not to make each offer that leaves its finding or brings a new one, by its place."""
    staying = successors(before, after, offers)
    reasons = {}
    for number, offer in enumerate(offers):
        left = [after.raised[staying[at]] for at in offer.mends if at in staying]
        # A dispatch leaves a warning that is about no offset, but no error.
        if left and (len(left) == len(offer.mends) or any(each.severity is Severity.ERROR for each in left)):
            reasons[number] = "the change that opvet can make would not mend all of it"
    lines = _lines_by_offer(before, offers)
    for at in without_twins(after, before, graver_is_new=True):
        rule, _, found = after.raised[at]
        distances = [_distance(each, (found.site, *found.related)) for each in lines]
        nearest = min(distances)
        for number in (number for number, distance in enumerate(distances) if distance == nearest):
            reasons[number] = f"its fix would bring a new finding, {rule}: {found.message}"
    return reasons


def _lines_by_offer(before: AuditOutcome, offers: Sequence[Offer]) -> list[dict[str, list[range]]]:
    written: dict[Edit, range] = {}
    for path, edits in edits_by_path(offers).items():
        written |= written_lines(before.tree.content(path), edits)
    found: list[dict[str, list[range]]] = [defaultdict(list) for _ in offers]
    for lines, offer in zip(found, offers, strict=True):
        for edit in offer.edits:
            lines[edit.path].append(written[edit])
    return found


def _distance(lines: Mapping[str, list[range]], sites: Sequence[Site]) -> int:
    """How far a fix's nearest edit is from a finding's lines."""
    gaps = (
        max(written.start - line, line - written[-1], 0)
        for path, line, _ in sites
        for written in lines.get(path, ())
    )
    return min(gaps, default=_ELSEWHERE)
