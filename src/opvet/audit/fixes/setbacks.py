"""Compare the audits before and after a round: which findings stay, and which are new."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from opvet.audit.api import Diagnostic, Edit, Severity, Site
from opvet.audit.engine import AuditOutcome
from opvet.audit.fixes.offers import Offer, edits_by_path
from opvet.audit.results import Raised
from opvet.audit.twins import without_twins
from opvet.source.lexer import words_in
from opvet.source.patch import inverse_edits, moved_edit, moved_lines, written_lines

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
    for (rule, _, found), blamed in newcomers(before, after, offers):
        reasons |= dict.fromkeys(blamed, f"its fix would bring a new finding, {rule}: {found.message}")
    return reasons


def newcomers(
    before: AuditOutcome, after: AuditOutcome, offers: Sequence[Offer]
) -> Iterator[tuple[Raised, list[int]]]:
    """Each new finding, with the places of the offers whose edits are nearest to it."""
    lines = _lines_by_offer(before, offers)
    for at in without_twins(after, before):
        found = after.raised[at].diagnostic
        distances = [_distance(each, (found.site, *found.related)) for each in lines]
        nearest = min(distances)
        blamed = [number for number, distance in enumerate(distances) if distance == nearest]
        if nearest == _ELSEWHERE:
            blamed = _calling(before, offers, found) or _including(before, offers, found) or blamed
        yield after.raised[at], blamed


def with_follow_ups(
    before: AuditOutcome, after: AuditOutcome, offers: Sequence[Offer], *, on_device: bool
) -> list[Offer]:
    """Mending a finding can uncover a lesser one. That one's own fix then joins the offer, if it fits in."""
    made = edits_by_path(offers)
    undoing = {path: inverse_edits(before.tree.content(path), edits) for path, edits in made.items()}
    extended = list(offers)
    for (_, _, found), blamed in newcomers(before, after, offers):
        moved = [moved_edit(edit, undoing.get(edit.path, ())) for edit in found.fix]
        if moved and all(moved) and (on_device or not found.fix_on_device):
            for number in blamed:
                edits = sorted({*extended[number].edits, *filter(None, moved)})
                if not any(a.path == b.path and b.start < a.end for a, b in pairwise(edits)):
                    extended[number] = extended[number]._replace(edits=tuple(edits))
    return extended


def _calling(before: AuditOutcome, offers: Sequence[Offer], found: Diagnostic) -> list[int]:
    """A helper's finding comes to light when the graver one in its caller, which stood for it, is mended."""
    name = found.identity[0].rpartition("::")[2] if found.identity else ""

    def calls_it(edit: Edit) -> bool:
        around = (
            each for each in before.tree.file(edit.path).declarations if each.start <= edit.start < each.end
        )
        return any(name in words_in(each.text) for each in around if each.kind == "function")

    return [at for at in _including(before, offers, found) if any(map(calls_it, offers[at].edits))]


def _including(before: AuditOutcome, offers: Sequence[Offer], found: Diagnostic) -> list[int]:
    """Those that edit a file which includes the finding's, or which that includes."""
    tree, path = before.tree, found.site.path
    return [
        at
        for at, offer in enumerate(offers)
        if any(path in tree.closure(edit.path) or edit.path in tree.closure(path) for edit in offer.edits)
    ]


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
