"""What git ignores, and what it tracks all the same."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from pathspec import GitIgnoreSpec

from opvet.files import read_text

Rules = tuple[tuple[str, GitIgnoreSpec], ...]  # (folder with a closing slash, its patterns), outermost first

# A git hook sets these for its own repository.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def tracked_files(root: Path) -> list[str] | None:
    """The paths of the files in a work tree's index. None if git cannot say."""
    environment = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    # A repository's settings can name a file monitor, which git would run.
    command = ["git", "-c", "core.fsmonitor=false", "-C", str(root), "ls-files", "-z"]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, env=environment, check=True
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    return [f"{root}/{os.fsdecode(name)}" for name in done.stdout.split(b"\0") if name]


def repository_root(path: Path) -> Path | None:
    """The git work tree that holds an absolute path."""
    return next((folder for folder in (path, *path.parents) if (folder / ".git").exists()), None)


def inherited_rules(folder: Path) -> Rules:
    root = repository_root(folder)
    if root is None:
        return ()
    rules = rules_in(root, ".git/info/exclude")
    for parent in reversed(folder.parents):
        if parent.is_relative_to(root):
            rules += rules_in(parent, ".gitignore")
    # Whoever names an ignored folder, such as a virtual environment, wants what is in it.
    return () if is_ignored(f"{folder}/", rules) else rules


def rules_in(folder: Path, name: str) -> Rules:
    try:
        lines = read_text(folder / name, "surrogateescape").split("\n")
    except (OSError, UnicodeError):
        return ()
    try:
        spec = GitIgnoreSpec.from_lines(lines)
    except ValueError:
        spec = GitIgnoreSpec.from_lines(filter(_is_pattern, lines))
    return ((str(folder).rstrip("/") + "/", spec),)


def _is_pattern(line: str) -> bool:
    """git passes over a malformed line."""
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True


def is_ignored(path: str, rules: Sequence[tuple[str, GitIgnoreSpec]]) -> bool:
    for folder, spec in reversed(rules):
        verdict = spec.check_file(path[len(folder) :]).include
        if verdict is not None:
            return verdict
    return False
