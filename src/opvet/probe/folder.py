"""A probe's output folder: its lock, a full disk, and the run in it to resume."""

import contextlib
import errno
import fcntl
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from opvet.errors import OpvetError
from opvet.probe.engine import catalog
from opvet.probe.engine.catalog import Build
from opvet.probe.engine.jobs import Selection
from opvet.probe.engine.store import Run, run_files
from opvet.probe.model.codec import digest
from opvet.probe.model.settings import Settings


@contextlib.contextmanager
def plain_disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        advice = "free some space under --out and in the temporary folder, and repeat the command"
        raise OpvetError(f"cannot write {error.filename or 'a file'}: {error.strerror}; {advice}") from error


@contextlib.contextmanager
def locked(out: Path) -> Iterator[None]:
    try:
        (out / "runs").mkdir(parents=True, exist_ok=True)
        lock = (out / "runs" / ".lock").open("w")
    except OSError as error:
        raise OpvetError(f"cannot write in {out}: {error.strerror}; choose another --out") from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OpvetError(f"another probe is writing in {out}; wait, or choose another --out") from None
        yield


def resume_or_start(
    out: Path, settings: Settings, build: Build, selection: Selection, more: dict[str, Any]
) -> Run:
    files = [*selection.calls, *map(Path, settings.files)]
    facts = {
        "settings": asdict(settings),
        "build": {
            name: getattr(build.described, name) for name in ("version", "commit", "poisons", "guarded")
        }
        | {"fingerprint": build.fingerprint},
        "selection": {
            "apis": list(selection.apis),
            "calls": [str(path) for path in selection.calls],
            "custom": digest(list(selection.custom)),
            "shard": selection.shard,
        },
        "registered": build.described.device_kernels,
        **more,
    }
    stamps = [(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, files)]
    identity = digest([facts, stamps, selection.references, catalog.own_fingerprint()])
    for path in reversed(run_files(out)):
        with contextlib.suppress(OpvetError):  # a file that cannot be opened is not ours to resume
            with Run.open(path) as earlier:
                resumable = earlier.fact("identity") == identity and not earlier.fact("finished")
                if resumable:
                    earlier.require_intact()
            if resumable:
                return Run.open(path)
    return Run.create(out, {**facts, "identity": identity})
