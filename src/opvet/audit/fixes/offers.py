"""The fixes that one round can make together."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from opvet.audit.api import FAULT_LABELS, Edit
from opvet.audit.dispatch.groups import Dispatcher, Place
from opvet.audit.engine import AuditOutcome
from opvet.audit.job import AuditJob
from opvet.source.tree import SourceTree


class Offer(NamedTuple):
    """Edits that are made together or not at all. With none, `obstacle` says why."""

    edits: tuple[Edit, ...]
    mends: tuple[int, ...]  # places in the outcome's findings
    is_dispatch: bool = False
    obstacle: str = ""


def edits_by_path(offers: Iterable[Offer]) -> dict[str, list[Edit]]:
    edits = defaultdict(list)
    for offer in offers:
        for edit in offer.edits:
            edits[edit.path].append(edit)
    return dict(edits)


def plain_offers(outcome: AuditOutcome, asked: Iterable[int]) -> list[Offer]:
    """For the findings at these places, the gravest first."""
    ranked = sorted(asked, key=lambda at: outcome.raised[at].severity.rank)
    return [Offer(fix, (at,)) for at in ranked if (fix := outcome.raised[at].diagnostic.fix)]


def dispatch_offers(job: AuditJob, outcome: AuditOutcome, asked: Iterable[int]) -> Iterator[Offer]:
    found: dict[Place, list[int]] = defaultdict(list)
    sites = []
    for at in asked:
        rule, _, diagnostic = outcome.raised[at]
        if rule.startswith("int32-"):
            sites += [diagnostic.site, *diagnostic.related]
            # One parameter is one finding, which stands for each of its calls.
            calls = [
                each for each in diagnostic.related if diagnostic.is_shared and each.label in FAULT_LABELS
            ]
            for path, line, _ in (diagnostic.site, *calls):
                found[rule, path, line].append(at)
    for edits, places, obstacle in Dispatcher(job, outcome.tree, outcome.files).plan(found, sites):
        yield Offer(edits, tuple(sorted({at for place in places for at in found[place]})), True, obstacle)


def compatible(offers: Iterable[Offer], tree: SourceTree) -> list[Offer]:
    """As many as do not get in each other's way. The others wait for the next round."""
    taken: dict[str, list[Edit]] = defaultdict(list)
    known: set[Edit] = set()
    chosen = []
    for offer in offers:
        own = [edit for edit in offer.edits if edit not in known]
        is_entangled = any(edit.start < edit.end for edit in known.intersection(offer.edits))
        # Where two fixes widen the same values, one may make the other's casts needless.
        if is_entangled and any(_is_cast(edit, tree) for edit in own):
            continue
        if not any(_clashes(edit, taken[edit.path]) for edit in own):
            chosen.append(offer)
            known.update(own)
            for edit in own:
                insort(taken[edit.path], edit)
    return chosen


def _is_cast(edit: Edit, tree: SourceTree) -> bool:
    return edit.replacement.endswith(b"(%s)" % tree.content(edit.path)[edit.start : edit.end])


def _clashes(edit: Edit, taken: list[Edit]) -> bool:
    at = bisect_left(taken, edit)
    return any(other.start < edit.end and edit.start < other.end for other in taken[max(at - 1, 0) : at + 1])
