"""Make fixes in rounds, on contents in memory, until none is left. Each round is audited again."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from opvet.audit.api import all_rules
from opvet.audit.engine import AuditOutcome, run
from opvet.audit.fixes.offers import Offer, compatible, dispatch_offers, edits_by_path, plain_offers
from opvet.audit.fixes.setbacks import setbacks, successors, with_follow_ups
from opvet.audit.fixes.verify import Verifier
from opvet.audit.job import AuditJob
from opvet.audit.report import findings
from opvet.audit.results import Raised
from opvet.audit.suppression import UNUSED_SUPPRESSION
from opvet.source.patch import Edit, apply_edits, moved_edit, moved_lines
from opvet.source.tree import SourceTree

# Fixes that get in each other's way take a round each.
_MOST_ROUNDS = 60
_MOST_FOLLOW_UPS = 2
_SLOWER = "it is in device code that no launch can choose a width for; --fix without --dispatch widens it"


class Rounds:
    """`narrow` drops the findings that are not to be fixed."""

    def __init__(
        self,
        job: AuditJob,
        audited: AuditOutcome,
        narrow: Callable[[AuditOutcome], AuditOutcome],
        verifier: Verifier | None,
        *,
        dispatch: bool,
    ) -> None:
        self.contents: dict[str, bytes] = {}
        self.dropped: dict[str, str] = {}  # the compiler's message, by the place of a fix's finding
        self.unverified: dict[str, str] = {}  # by path
        self.dispatched = 0
        self._narrow, self._verifier, self._dispatches = narrow, verifier, dispatch
        # Rules that read the whole project see only what is on disk, so they are not run again.
        self._once = {name for name, rule in all_rules().items() if rule.subject == "project"}
        self._once.add(UNUSED_SUPPRESSION.name)  # it would miss those that these rules use
        self._job = replace(job, rules=tuple(name for name in job.rules if name not in self._once))
        self._outcome = audited
        self._refused: dict[int, str] = {}  # by place in the outcome
        self._asked_at_first = len(self._asked)

    @property
    def _asked(self) -> list[int]:
        kept = {id(each) for each in self._narrow(self._outcome).raised}
        return [at for at, each in enumerate(self._outcome.raised) if id(each) in kept]

    @property
    def left(self) -> int:
        return len(self._asked)

    @property
    def fixed(self) -> int:
        return self._asked_at_first - self.left

    @property
    def refused(self) -> dict[str, str]:
        """By finding id, the rest of the sentence "by hand, because ..."."""
        found = findings(self._outcome) if self._refused else []
        return {found[at].id: reason for at, reason in self._refused.items()}

    def run(self) -> None:
        if self._dispatches:
            self._dispatch()
        for _ in range(_MOST_ROUNDS):
            offers = plain_offers(self._outcome, self._asked)
            for offer in offers if self._dispatches else ():
                if self._finding(offer).diagnostic.fix_on_device:
                    self._refuse(offer, _SLOWER)
            offers = [each for each in offers if each.mends[0] not in self._refused]
            if not offers:
                return
            self._make(offers)

    def _dispatch(self) -> None:
        offers = list(dispatch_offers(self._job, self._outcome, self._asked))
        for offer in offers:
            if offer.obstacle:
                self._refuse(offer, offer.obstacle)
        self._make([each for each in offers if each.edits])
        self.dispatched = self.fixed

    def _make(self, offered: list[Offer]) -> None:
        """Keep those that fit together, mend what they claim to, bring nothing new, and compile."""
        before = self._outcome
        offers, extensions = compatible(offered, before.tree), 0
        while offers:
            edited = {
                path: apply_edits(before.tree.content(path), edits)
                for path, edits in edits_by_path(offers).items()
            }
            after = run(self._job, self.contents | edited)
            after.raised += self._project_findings(offers)
            extended = with_follow_ups(before, after, offers, on_device=not self._dispatches)
            if extended != offers and extensions < _MOST_FOLLOW_UPS:
                offers, extensions = compatible(extended, before.tree), extensions + 1
                continue
            reasons = setbacks(before, after, offers) or self._not_compiling(offers)
            if not reasons:
                self._note_risks(offers)
                staying = successors(before, after, offers)
                self._refused = {staying[at]: reason for at, reason in self._refused.items() if at in staying}
                self.contents, self._outcome = self.contents | edited, after
                return
            for number, reason in reasons.items():
                self._refuse(offers[number], reason)
            offers = [each for number, each in enumerate(offers) if number not in reasons]

    def _project_findings(self, offers: Sequence[Offer]) -> list[Raised]:
        """Those that these offers leave, with their lines and their own edits moved along."""
        before, edits = self._outcome, edits_by_path(offers)
        mended = {at for offer in offers for at in offer.mends}
        left = [each for at, each in enumerate(before.raised) if each.rule in self._once and at not in mended]
        return [_moved(each, before.tree, edits) for each in left]

    def _not_compiling(self, offers: Sequence[Offer]) -> dict[int, str]:
        if not self._verifier:
            return {}
        sifted = self._verifier.sift(self._outcome.tree, self.contents, [each.edits for each in offers])
        shown = findings(self._outcome) if sifted.dropped else []
        for number, message in sifted.dropped.items():
            finding = shown[offers[number].mends[0]]
            self.dropped[f"{finding.locations[0].path}:{finding.locations[0].line} {finding.rule}"] = message
        if not sifted.dropped:
            self.unverified = sifted.unverified | self.unverified
        return {number: f"its fix does not compile: {message}" for number, message in sifted.dropped.items()}

    def _note_risks(self, offers: Sequence[Offer]) -> None:
        for offer in () if self._verifier else offers:
            if risk := self._finding(offer).diagnostic.fix_risk:
                self.unverified |= dict.fromkeys((edit.path for edit in offer.edits), risk)

    def _refuse(self, offer: Offer, reason: str) -> None:
        for at in offer.mends:
            self._refused.setdefault(
                at, f"its kernel cannot be dispatched: {reason}" if offer.is_dispatch else reason
            )

    def _finding(self, offer: Offer) -> Raised:
        return self._outcome.raised[offer.mends[0]]


def _moved(raised: Raised, tree: SourceTree, made: Mapping[str, list[Edit]]) -> Raised:
    found = raised.diagnostic
    path, line, _ = site = found.site
    if path in made:
        site = site._replace(line=moved_lines(tree.content(path), made[path], line).start)
    fix = [moved_edit(edit, made.get(edit.path, ())) for edit in found.fix]
    return raised._replace(
        diagnostic=replace(found, site=site, fix=tuple(filter(None, fix)) if all(fix) else ())
    )
