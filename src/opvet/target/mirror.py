"""A view of the file system in which some files have other contents, for a compiler to read."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

_ABSOLUTE_INCLUDE = re.compile(rb'(#[ \t]*include[ \t]*["<])(?=/)')


class Mirror:
    """`top` stands for `/`. The folders on the way to a changed file are real, and all else is a link.

    So each header has one place, and quoted includes and `#pragma once` work as they do in the tree.
    """

    def __init__(self, top: Path, overlay: Mapping[str, bytes]) -> None:
        self._top = str(top)
        self._folders: set[Path] = set()
        self.overlay = {os.path.realpath(path): content for path, content in overlay.items()}
        self._written: set[str] = set()
        for path, content in self.overlay.items():
            self._write(path, content)

    def place(self, path: Path) -> str:
        """What to call an absolute path on the command line."""
        if not self.overlay:
            return str(path)
        for step in [*reversed(path.parents), path]:
            # A folder that cannot be listed has only the entries that are asked for.
            if step.parent in self._folders:
                self._link(step)
        return self._top + str(path)

    def original(self, text: str) -> str:
        """A path, or a compiler's message, as it would be without the mirror."""
        return text.replace(self._top + "/", "/")

    def real(self, path: str) -> str:
        return self.original(os.path.realpath(path))

    def bypassed(self, read: Iterable[str]) -> list[str]:
        """The changed files whose old contents are among those that a compiler read."""
        return sorted(self.overlay.keys() & map(os.path.realpath, read))

    def take_in(self, read: Iterable[str]) -> bool:
        """Copy files in, and say whether that changed anything.

        A compiler leaves the mirror by `..` in a linked folder, by an absolute include, or by resolving a
        link. It cannot from a copy.
        """
        size = len(self._folders) + len(self._written)
        for path in map(self.original, read):
            for folder in Path(path).parents:
                self._open(Path(os.path.realpath(folder)))
            if (real := os.path.realpath(path)) not in self._written:
                self._write(real, Path(real).read_bytes())
        return len(self._folders) + len(self._written) > size

    def _write(self, path: str, content: bytes) -> None:
        self._open(Path(path).parent)
        copy = Path(self._top + path)
        copy.unlink(missing_ok=True)  # or this would write through the link
        prefix = os.fsencode(self._top)
        copy.write_bytes(_ABSOLUTE_INCLUDE.sub(lambda match: match[1] + prefix, content))
        self._written.add(path)
        # For `#pragma once`, GCC takes files with the same bytes and time for one.
        with contextlib.suppress(OSError):
            status = Path(path).stat()
            os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))

    def _open(self, folder: Path) -> None:
        """Make a real folder of what was a link. `folder` has no links in it."""
        if folder in self._folders:
            return
        if folder != folder.parent:
            self._open(folder.parent)
        copy = Path(self._top + str(folder))
        copy.unlink(missing_ok=True)
        copy.mkdir()
        self._folders.add(folder)
        with contextlib.suppress(FileNotFoundError, PermissionError):
            for entry in folder.iterdir():
                self._link(entry)

    def _link(self, path: Path) -> None:
        # The tree's own links must lead to the changed files too.
        target = self._top + os.path.realpath(path) if path.is_symlink() else path
        with contextlib.suppress(FileExistsError):
            Path(self._top + str(path)).symlink_to(target)
