"""Choose the files and rules, check them, and merge what they raise into findings."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from pathspec import GitIgnoreSpec

from opvet.audit.api import all_rules
from opvet.audit.checking import PROJECT, Checker, check_all
from opvet.audit.config import Config, find_config, find_root, load_config, suggestion
from opvet.audit.results import Raised, Result
from opvet.audit.suppression import UNUSED_SUPPRESSION, Suppression, suppressions
from opvet.errors import OpvetError
from opvet.source.files import HEADER_SUFFIXES, SOURCE_SUFFIXES, UnreadableSource, find_sources, walk
from opvet.source.tree import SourceTree
from opvet.source.users import users_of


@dataclass(frozen=True)
class Job:
    """What to audit, and how. Paths are absolute."""

    root: Path
    paths: tuple[Path, ...]  # as they were named
    files: tuple[str, ...]
    rules: tuple[str, ...]
    config: Config
    jobs: int | None
    cache: bool


@dataclass
class Outcome:
    tree: SourceTree
    files: list[str] = field(default_factory=list)  # those that could be read
    skipped: dict[str, str] = field(default_factory=dict)  # the others, and why
    raised: list[Raised] = field(default_factory=list)
    unread: dict[str, list[tuple[int, int, str]]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    suppressed: int = 0
    cached: int = 0


def plan(
    paths: Iterable[str | Path],
    rules: Sequence[str],
    config: str | Path | None,
    jobs: int | None,
    cache: bool,
) -> Job:
    given = [paths] if isinstance(paths, str | Path) else list(paths)
    if not given:
        raise OpvetError("name at least one file or folder to audit")
    if jobs is not None and jobs < 1:
        raise OpvetError("the number of jobs must be at least 1")
    files = [str(path) for path in find_sources(given)]
    named = tuple(Path(os.path.abspath(path)) for path in given)  # noqa: PTH100
    settings = load_config(Path(config)) if config else find_config(named)
    chosen = _choose_rules([rules] if isinstance(rules, str) else rules, settings)
    if not files and any(all_rules()[name].subject != "project" for name in chosen if name in all_rules()):
        raise OpvetError(f"no C++ or CUDA sources in {', '.join(map(str, given))}")
    kept = _not_excluded(files, settings)
    # A hook names each changed file, excluded or not, and must not fail for that.
    if files and not kept and any(path.is_dir() for path in named):
        raise OpvetError(f"{settings.path} excludes every source in {', '.join(map(str, given))}")
    return Job(find_root(named), named, tuple(kept), chosen, settings, jobs, cache)


def _choose_rules(globs: Sequence[str], config: Config) -> tuple[str, ...]:
    known = [*all_rules(), UNUSED_SUPPRESSION.name]

    def matching(patterns: Sequence[str], where: str) -> set[str]:
        for pattern in patterns:
            if not any(fnmatchcase(name, pattern) for name in known):
                raise OpvetError(f"{where}no rule matches {pattern}; {suggestion(pattern, known)}")
        return {name for name in known for pattern in patterns if fnmatchcase(name, pattern)}

    selected, ignored = (matching(listed, f"{config.path}: ") for listed in (config.select, config.ignore))
    chosen = matching(globs, "") if globs else (selected or set(known)) - ignored
    if not chosen - {UNUSED_SUPPRESSION.name}:
        raise OpvetError("no rule is selected" + (" whose suppressions could be judged" if chosen else ""))
    return tuple(sorted(chosen | ({UNUSED_SUPPRESSION.name} - ignored)))


def _not_excluded(files: list[str], config: Config) -> list[str]:
    if not config.path or not config.exclude:
        return files
    try:
        excluded = GitIgnoreSpec.from_lines(config.exclude)
    except ValueError as error:
        raise OpvetError(f"{config.path}: exclude: {error}") from error
    return [path for path in files if not excluded.match_file(path.removeprefix(f"{config.path.parent}/"))]


def run(job: Job, overlay: Mapping[str, bytes] | None = None) -> Outcome:
    """`overlay` stands in for files on disk. Rules that read the whole project do not see it."""
    outcome = Outcome(SourceTree(job.root, job.config.include_dirs, overlay))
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
    outcome.notes = results[PROJECT].notes if PROJECT in results else []
    _suppress(job, outcome, _merge(results, set(outcome.files)))
    outcome.raised.sort(
        key=lambda raised: (raised.diagnostic.site[:2], raised.rule, raised.diagnostic.identity)
    )
    return outcome


def _callers(job: Job, outcome: Outcome) -> list[str]:
    """What is wrong in a header depends on its users, so a header that is named is read with all of them."""
    named = set(map(str, job.paths))
    headers = [path for path in outcome.files if path in named and path.endswith(HEADER_SUFFIXES)]
    if not headers or not any(
        rule.subject == "file" for name, rule in all_rules().items() if name in job.rules
    ):
        return []
    candidates = _not_excluded(list(walk(job.root, SOURCE_SUFFIXES, skip_closed=True)), job.config)
    audited = set(outcome.files)
    return [path for path in users_of(headers, candidates, outcome.tree) if path not in audited]


def _merge(results: Mapping[str, Result], audited: set[str]) -> list[Raised]:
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


def _suppress(job: Job, outcome: Outcome, raised: list[Raised]) -> None:
    comments: dict[str, list[Suppression]] = {}
    for path in dict.fromkeys([*outcome.files, *(each.diagnostic.site.path for each in raised)]):
        try:
            comments[path] = suppressions(path, outcome.tree.content(path))
        except UnreadableSource:
            comments[path] = []
    for each in raised:
        path, line, _ = each.diagnostic.site
        if sum(comment.covers(each.rule, line) for comment in comments[path]):
            outcome.suppressed += 1
        else:
            outcome.raised.append(each)
    if UNUSED_SUPPRESSION.name not in job.rules:
        return
    for path in outcome.files:
        for comment in comments[path]:
            for diagnostic in UNUSED_SUPPRESSION.check((comment, job.rules)):
                outcome.raised.append(
                    Raised(UNUSED_SUPPRESSION.name, UNUSED_SUPPRESSION.severity, diagnostic)
                )
