"""Choose the files and the rules of an audit."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from pathspec import GitIgnoreSpec

from opvet.audit.api import all_rules
from opvet.audit.config import Config, find_config, find_root, load_config, suggestion
from opvet.audit.suppression import UNUSED_SUPPRESSION
from opvet.errors import OpvetError
from opvet.source.files import find_sources


@dataclass(frozen=True)
class AuditJob:
    """What to audit, and how. Paths are absolute."""

    root: Path
    paths: tuple[Path, ...]  # as they were named
    files: tuple[str, ...]
    rules: tuple[str, ...]
    config: Config
    jobs: int | None
    cache: bool
    passed_over: Mapping[str, str]  # what may hold more files, and why it was not looked into


def plan(
    paths: Iterable[str | Path],
    rules: Sequence[str],
    config: str | Path | None,
    jobs: int | None,
    cache: bool,
) -> AuditJob:
    given = [paths] if isinstance(paths, str | Path) else list(paths)
    if not given:
        raise OpvetError("name at least one file or folder to audit")
    if jobs is not None and jobs < 1:
        raise OpvetError("the number of jobs must be at least 1")
    found = find_sources(given)
    files = list(map(str, found.files))
    named = tuple(Path(os.path.abspath(path)) for path in given)  # noqa: PTH100
    settings = load_config(Path(config)) if config else find_config(named)
    chosen = _choose_rules([rules] if isinstance(rules, str) else rules, settings)
    if not files and any(all_rules()[name].subject != "project" for name in chosen if name in all_rules()):
        causes = "".join(f"\n  {os.path.relpath(path)}: {why}" for path, why in found.passed_over.items())
        raise OpvetError(f"no C++ or CUDA sources in {', '.join(map(str, given))}{causes}")
    root = find_root(named)
    kept = not_excluded(files, settings, root)
    # A hook names each changed file, excluded or not, and must not fail for that.
    if files and not kept and any(path.is_dir() for path in named):
        raise OpvetError(f"{settings.path} excludes every source in {', '.join(map(str, given))}")
    folders = set(not_excluded([f"{path}/" for path in found.passed_over], settings, root))
    passed_over = {path: why for path, why in found.passed_over.items() if f"{path}/" in folders}
    return AuditJob(root, named, tuple(kept), chosen, settings, jobs, cache, passed_over)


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


def not_excluded(files: list[str], config: Config, root: Path) -> list[str]:
    """Patterns start at the settings' folder or, for a file outside that, at the tree's `root`."""
    if not config.path or not config.exclude:
        return files
    try:
        excluded = GitIgnoreSpec.from_lines(config.exclude)
    except ValueError as error:
        raise OpvetError(f"{config.path}: exclude: {error}") from error
    starts = [os.path.join(folder, "") for folder in (config.path.parent, root)]  # noqa: PTH118 - ends in a slash

    def relative(path: str) -> str:
        return next((path.removeprefix(start) for start in starts if path.startswith(start)), path)

    return [path for path in files if not excluded.match_file(relative(path))]
