"""Run an audit: check the files, merge what they raise, and apply the suppressions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from opvet.audit.api import all_rules
from opvet.audit.checker import PROJECT, Checker, check_all
from opvet.audit.job import AuditJob, not_excluded
from opvet.audit.merge import join_shared, merge_results
from opvet.audit.outsiders import Outsiders
from opvet.audit.results import Raised
from opvet.audit.suppression import UNUSED_SUPPRESSION, Suppression, suppressions_by_line
from opvet.findings import Gap
from opvet.source.files import UnreadableSource, is_header, is_source, walk
from opvet.source.tree import SourceTree
from opvet.source.users import users_of


@dataclass
class AuditOutcome:
    tree: SourceTree
    files: list[str] = field(default_factory=list)  # those that could be read
    skipped: dict[str, str] = field(default_factory=dict)  # the others, and why
    raised: list[Raised] = field(default_factory=list)
    unread: dict[str, list[tuple[int, int, str]]] = field(default_factory=dict)
    project_gaps: list[Gap] = field(default_factory=list)
    suppressed: int = 0
    cached: int = 0

    def rules_that_ran(self, job: AuditJob) -> set[str]:
        return set(job.rules) - {gap.rule for gap in self.project_gaps}

    def unread_lines(self, path: str) -> set[int]:
        return {line for first, last, _ in self.unread.get(path, ()) for line in range(first, last + 1)}


def run(job: AuditJob, overlay: Mapping[str, bytes] | None = None) -> AuditOutcome:
    """`overlay` stands in for files on disk. Rules that read the whole project do not see it."""
    outcome = AuditOutcome(
        SourceTree(job.root, job.config.include_dirs, overlay), skipped=dict(job.passed_over)
    )
    for path in job.files:
        try:
            outcome.tree.content(path)
            outcome.files.append(path)
        except UnreadableSource as error:
            outcome.skipped[path] = error.reason
    rules = [name for name in job.rules if name in all_rules()]
    checker = Checker(outcome.tree, outcome.files, job.paths, rules, job.config, _callers(job, outcome))
    results, outcome.cached = check_all(checker, jobs=job.jobs, use_cache=job.cache)
    outcome.unread = {
        path: result.unread for path in outcome.files if (result := results.get(path)) and result.unread
    }
    outcome.project_gaps = results[PROJECT].gaps if PROJECT in results else []
    _suppress(job, outcome, merge_results(results, set(outcome.files)))
    outcome.raised = _with_outsiders_in_mind(job, outcome, join_shared(outcome.raised))
    outcome.raised.sort(
        key=lambda raised: (raised.diagnostic.site[:2], raised.rule, raised.diagnostic.identity)
    )
    return outcome


def _with_outsiders_in_mind(job: AuditJob, outcome: AuditOutcome, raised: list[Raised]) -> list[Raised]:
    outsiders = Outsiders(outcome.tree, set(outcome.files), use_cache=job.cache)
    exposures = {each for _, _, found in raised if found.fix for each in found.fix_exposures}
    outsiders.look_for(exposure.name for exposure in exposures)
    obstacles = {exposure: outsiders.obstacle(exposure) for exposure in exposures}

    def judged(each: Raised) -> Raised:
        reason = next(filter(None, map(obstacles.get, each.diagnostic.fix_exposures)), "")
        return each.unfixed(f"by hand, because {reason}") if reason and each.diagnostic.fix else each

    return [judged(each) for each in raised]


def _callers(job: AuditJob, outcome: AuditOutcome) -> list[str]:
    """What is wrong in a header depends on its users, so a header that is named is read with all of them."""
    named = set(map(str, job.paths))
    headers = [path for path in outcome.files if path in named and is_header(path)]
    if not headers or not any(
        rule.subject == "file" for name, rule in all_rules().items() if name in job.rules
    ):
        return []
    candidates = not_excluded(list(walk(job.root, is_source, skip_closed=True)), job.config, job.root)
    audited = set(outcome.files)
    return [path for path in users_of(headers, candidates, outcome.tree) if path not in audited]


def _suppress(job: AuditJob, outcome: AuditOutcome, raised: list[Raised]) -> None:
    comments: dict[str, dict[int, list[Suppression]]] = {}
    for path in dict.fromkeys([*outcome.files, *(each.diagnostic.site.path for each in raised)]):
        try:
            comments[path] = suppressions_by_line(path, outcome.tree.content(path))
        except UnreadableSource:
            comments[path] = {}
    for each in raised:
        path, line, _ = each.diagnostic.site
        # `covers` marks a comment as used, so it is called on every comment of the line.
        covering = [comment for comment in comments[path].get(line, ()) if comment.covers(each.rule)]
        if covering:
            outcome.suppressed += 1
        else:
            outcome.raised.append(each)
    if UNUSED_SUPPRESSION.name in job.rules:
        ran = outcome.rules_that_ran(job)
        for path in outcome.files:
            outcome.raised += _unused(comments[path], ran, outcome.unread_lines(path))


def _unused(comments: Mapping[int, list[Suppression]], ran: set[str], unread: set[int]) -> Iterator[Raised]:
    for line, on_line in comments.items():
        judged = () if line in unread else ran
        for comment in on_line:
            for diagnostic in UNUSED_SUPPRESSION.check((comment, judged)):
                yield Raised(UNUSED_SUPPRESSION.name, UNUSED_SUPPRESSION.severity, diagnostic)
