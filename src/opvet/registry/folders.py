"""Which files of a tree the registry reads."""

import os
import re
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from opvet.source.files import is_source, not_covered, walk
from opvet.source.tree import SourceTree

_SKIPPED_FOLDERS = {"third_party", "node_modules"}
_TEST_PATH = re.compile(r"(^|/)(tests?|unittests|demo_ci)/|(^|/)test_[^/]*$|_test(er)?\.[\w.]+$")


def is_test_path(name: str) -> bool:
    return bool(_TEST_PATH.search(name))


def read_sources(root: Path, paths: Iterable[Path]) -> SourceTree:
    """The C++ and CUDA files under some paths. A file that is named is read whatever its suffix."""
    starts = set(paths)
    outermost = [start for start in starts if starts.isdisjoint(start.parents) or start.is_file()]
    links: dict[str, str] = {}
    found = {path for start in outermost for path in files_under(start, may_register, links)}
    tree = SourceTree(root, members=sorted(found))
    tree.unreadable |= {tree.relative(path): why for path, why in not_covered(links, starts).items()}
    return tree


def may_register(name: str) -> bool:
    return is_source(name) or name.endswith((".mm", ".def"))


def is_set_aside(name: str) -> bool:
    """Whether a folder of this name is hidden, or holds other projects."""
    return name.startswith(".") or name in _SKIPPED_FOLDERS


def files_under(start: Path, wanted: Callable[[str], bool], links: dict[str, str] | None = None) -> list[str]:
    """The files under `start`, less hidden ones, other projects' and those in build folders.

    Links to folders are not followed, and are added to `links`.
    """

    @cache
    def is_skipped(path: str) -> bool:
        if len(path) <= len(os.fspath(start)):
            return False
        parent, _, name = path.rpartition(os.sep)
        is_output = any(Path(path, marker).exists() for marker in ("CMakeCache.txt", "pyvenv.cfg"))
        return is_skipped(parent) or is_set_aside(name) or is_output

    if not start.is_dir():
        return [os.fspath(start)]
    passed_over: dict[str, str] = {}
    found = [
        path.rpartition(os.sep) for path in walk(start, wanted, gitignore=False, passed_over=passed_over)
    ]
    if links is not None:
        links |= {path: why for path, why in passed_over.items() if not is_skipped(path)}
    return ["".join(parts) for parts in found if not (parts[2].startswith(".") or is_skipped(parts[0]))]


def paddle_root(path: Path) -> Path | None:
    """The root of the Paddle tree that `path` is, or is in the `paddle` folder of."""
    for folder in (path, *path.parents):
        inside = path == folder or path.is_relative_to(folder / "paddle")
        if inside and any((folder / "paddle" / part).is_dir() for part in ("phi", "fluid")):
            return folder
    return None
