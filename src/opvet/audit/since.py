"""Keep only the findings that a git revision does not have."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from opvet.audit.engine import AuditOutcome, run
from opvet.audit.job import AuditJob
from opvet.audit.twins import placed_findings, unmatched
from opvet.source.files import find_sources, is_source
from opvet.source.git import Git

# What a rule reads besides sources: the operator lists and build files around them.
_READ_SUFFIXES = (".yaml", ".py", ".cmake", "CMakeLists.txt")


def introduced_since(job: AuditJob, revision: str) -> Callable[[AuditOutcome], AuditOutcome]:
    """A filter that drops what the same paths held where HEAD parted from `revision`."""
    with tempfile.TemporaryDirectory(prefix="opvet-") as scratch:
        known = placed_findings(run(_checkout(job, revision, Path(scratch))))

    def narrow(outcome: AuditOutcome) -> AuditOutcome:
        new = unmatched(placed_findings(outcome), known)
        return replace(outcome, raised=[outcome.raised[index] for index in new])

    return narrow


def _checkout(job: AuditJob, revision: str, scratch: Path) -> AuditJob:
    """The job for a copy of the old tree, in which renamed files have their present names."""
    here = job.root.resolve()
    git = Git(here, "--since").at_top()
    commit = git.fork_point(revision)
    copy = scratch / "tree"
    (copy / ".git").mkdir(parents=True)
    # An index of its own leaves the user's, and their work tree, untouched.
    private = {**os.environ, "GIT_INDEX_FILE": str(scratch / "index")}
    git.run("read-tree", commit, env=private)
    names = git.run("ls-files", "-z", env=private).split(b"\0")
    wanted = b"".join(name + b"\0" for name in names if _is_read(os.fsdecode(name)))
    git.run("checkout-index", "-z", "--stdin", f"--prefix={copy}/", env=private, given=wanted)
    renames = git.run("diff", "--name-status", "-z", "-M", "--diff-filter=R", commit, "--").split(b"\0")
    for before, after in zip(renames[1::3], renames[2::3], strict=False):
        if (source := copy / os.fsdecode(before)).is_file():
            os.renames(source, copy / os.fsdecode(after))
    root = copy / here.relative_to(git.folder)

    def moved(path: Path) -> Path:
        return root / path.relative_to(job.root) if path.is_relative_to(job.root) else path

    paths = tuple(moved(path) for path in job.paths)
    files = tuple(map(str, find_sources(path for path in paths if path.exists()).files))
    config = replace(job.config, include_dirs=tuple(map(moved, job.config.include_dirs)))
    return replace(job, root=root, paths=paths, files=files, config=config)


def _is_read(name: str) -> bool:
    return is_source(name) or name.endswith(_READ_SUFFIXES)
