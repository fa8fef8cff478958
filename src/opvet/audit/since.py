"""Keep only the findings that a git revision does not have."""

import os
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from opvet.audit.engine import AuditOutcome, run
from opvet.audit.job import AuditJob
from opvet.audit.twins import placed_findings, unmatched
from opvet.errors import OpvetError
from opvet.source.files import find_sources, is_source

# What a rule reads besides sources: the operator lists and build files around them.
_READ_SUFFIXES = (".yaml", ".py", ".cmake", "CMakeLists.txt")


def introduced_since(job: AuditJob, revision: str) -> Callable[[AuditOutcome], AuditOutcome]:
    """A filter that drops what the same paths held where HEAD parted from `revision`."""
    with tempfile.TemporaryDirectory(prefix="opvet-") as scratch:
        known = placed_findings(run(_checkout(job, revision, Path(scratch))))

    def narrow(outcome: AuditOutcome) -> AuditOutcome:
        new = unmatched(placed_findings(outcome), known, graver_is_new=True)
        return replace(outcome, raised=[outcome.raised[index] for index in new])

    return narrow


def _checkout(job: AuditJob, revision: str, scratch: Path) -> AuditJob:
    """The job for a copy of the old tree, in which renamed files have their present names."""
    here = job.root.resolve()
    top = Path(os.fsdecode(_git(here, "rev-parse", "--show-toplevel").rstrip(b"\n")))
    commit = _fork_point(top, revision)
    copy = scratch / "tree"
    (copy / ".git").mkdir(parents=True)
    # An index of its own leaves the user's, and their work tree, untouched.
    private = {**os.environ, "GIT_INDEX_FILE": str(scratch / "index")}
    _git(top, "read-tree", commit, env=private)
    names = _git(top, "ls-files", "-z", env=private).split(b"\0")
    wanted = b"".join(name + b"\0" for name in names if _is_read(os.fsdecode(name)))
    _git(top, "checkout-index", "-z", "--stdin", f"--prefix={copy}/", env=private, given=wanted)
    renames = _git(top, "diff", "--name-status", "-z", "-M", "--diff-filter=R", commit, "--").split(b"\0")
    for before, after in zip(renames[1::3], renames[2::3], strict=False):
        if (source := copy / os.fsdecode(before)).is_file():
            os.renames(source, copy / os.fsdecode(after))
    root = copy / here.relative_to(top)

    def moved(path: Path) -> Path:
        return root / path.relative_to(job.root) if path.is_relative_to(job.root) else path

    paths = tuple(moved(path) for path in job.paths)
    files = tuple(map(str, find_sources(path for path in paths if path.exists()).files))
    config = replace(job.config, include_dirs=tuple(map(moved, job.config.include_dirs)))
    return replace(job, root=root, paths=paths, files=files, config=config)


def _is_read(name: str) -> bool:
    return is_source(name) or name.endswith(_READ_SUFFIXES)


def _fork_point(top: Path, revision: str) -> str:
    """A branch answers for its own commits, not for those that `revision` has gained since."""
    try:
        commit = (
            _git(top, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").decode().strip()
        )
    except OpvetError as error:
        raise OpvetError(
            f"--since: {revision} is not a commit in {top}; a shallow clone may lack it"
        ) from error
    try:
        return _git(top, "merge-base", commit, "HEAD").decode().strip()
    except OpvetError:
        return commit


def _git(folder: Path, *arguments: str, env: dict[str, str] | None = None, given: bytes = b"") -> bytes:
    try:
        done = subprocess.run(["git", "-C", folder, *arguments], input=given, capture_output=True, env=env)
    except FileNotFoundError as error:
        raise OpvetError("--since needs git, which is not installed") from error
    if done.returncode:
        raise OpvetError(f"--since: in {folder}: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
