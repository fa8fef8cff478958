"""Write the fixed files, all or none, through the journal."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from opvet.errors import OpvetError
from opvet.files import cache_dir
from opvet.source.files import read_source
from opvet.source.journal import FIX, Journal


def write_changes(root: Path, changes: Mapping[Path, tuple[bytes, bytes]]) -> None:
    """`changes` has each file's bytes before and after. A file that is a link is written through it."""
    if not changes:
        return
    in_tree, in_cache = _journals(root)
    with in_tree.locked():
        if is_interrupted(root):
            raise OpvetError(f"an earlier fix of {root} did not finish; run `opvet audit --fix` again")
        files: dict[Path, tuple[bytes, bytes]] = {}
        for path, change in changes.items():
            if read_source(path) != change[0]:
                raise OpvetError(f"{path} changed during the audit; nothing was written")
            if not os.access(path, os.W_OK):
                raise OpvetError(f"{path} is read-only; nothing was written")
            if files.setdefault(path.resolve(), change) != change:
                raise OpvetError(f"{path} has another name with other fixes; nothing was written")
        in_tree.refuse_other_writes()
        fits = os.access(root, os.W_OK) and all(path.is_relative_to(in_tree.top) for path in files)
        journal = in_tree if fits else in_cache
        journal.write({path.relative_to(journal.top).as_posix(): change for path, change in files.items()})


def recover(root: Path) -> list[str]:
    """Put back the files of a fix that was killed. Returns their absolute paths."""
    in_tree, in_cache = _journals(root)
    if not (in_tree.folder.exists() or in_cache.folder.exists()):
        return []
    with in_tree.locked():
        return [str(journal.top / name) for journal in (in_tree, in_cache) for name in journal.recover()]


def is_interrupted(root: Path) -> bool:
    return any(journal.is_interrupted for journal in _journals(root))


def _journals(root: Path) -> tuple[Journal, Journal]:
    """A tree's journal may come from a stranger, so only the one in the cache names files outside it."""
    top = root.resolve()
    private = cache_dir() / "journals" / hashlib.sha256(os.fsencode(top)).hexdigest()[:32]
    return Journal(top, FIX), Journal(Path(top.anchor), FIX, private)
