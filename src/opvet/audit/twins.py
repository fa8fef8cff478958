"""Tell which findings two audits of similar code have in common."""

from collections.abc import Callable

from opvet.audit.api import LIKEWISE
from opvet.audit.engine import AuditOutcome
from opvet.audit.report import findings
from opvet.findings import Finding

Placed = tuple[str, Finding]  # with its file's name from the root


def placed_findings(outcome: AuditOutcome) -> list[Placed]:
    paths = [outcome.tree.relative(raised.diagnostic.site.path) for raised in outcome.raised]
    return list(zip(paths, findings(outcome), strict=True))


def without_twins(one: AuditOutcome, other: AuditOutcome) -> list[int]:
    return unmatched(placed_findings(one), placed_findings(other))


def unmatched(new: list[Placed], old: list[Placed]) -> list[int]:
    """The places in `new` of findings with no twin in `old`.

    Twins in one function share out their ids by order, and a renamed function changes its ids, so code is
    compared as well. A renamed variable leaves the shape. A finding that has become graver, or has gained a
    place, has no twin.
    """
    ways: list[Callable[[str, Finding], object]] = [
        lambda path, found: (found.id, _code(found)),
        lambda path, found: (found.rule, path, _code(found)),
        lambda path, found: found.id,
        lambda path, found: found.shape or found.id,
    ]
    left = list(range(len(new)))
    for way in ways:
        twins: dict[object, list[Placed]] = {}
        for entry in old:
            twins.setdefault(way(*entry), []).append(entry)
        alone = []
        for index in left:
            candidates = twins.get(way(*new[index]), [])
            if candidates and not _is_worse(new[index][1], candidates[0][1]):
                candidates.pop(0)
            else:
                alone.append(index)
        left, old = alone, [entry for entries in twins.values() for entry in entries]
    return left


def _code(found: Finding) -> str:
    return "".join(found.locations[0].source.split())


def _is_worse(new: Finding, old: Finding) -> bool:
    places = [sum(place.label == LIKEWISE for place in found.locations) for found in (new, old)]
    return new.severity.rank < old.severity.rank or places[0] > places[1]
