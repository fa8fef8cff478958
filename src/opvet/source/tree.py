"""A source tree: its files' contents, and which includes which."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from opvet.source.files import HEADER_SUFFIXES, UnreadableSource, read_source, walk
from opvet.source.mask import includes


class SourceTree:
    """Paths are absolute strings. `overlay` holds contents that stand in for what is on disk."""

    def __init__(
        self, root: Path, include_dirs: Sequence[Path] = (), overlay: Mapping[str, bytes] | None = None
    ) -> None:
        self.root = root
        self._prefix = str(root).rstrip("/") + "/"
        self._include_dirs = [str(folder) for folder in (*include_dirs, root)]
        self._contents: dict[str, bytes] = dict(overlay or {})
        self._resolved: dict[tuple[str, str, bool], str | None] = {}
        self._listings: dict[str, frozenset[str]] = {}
        self._includes: dict[str, list[str]] = {}
        self._included: set[str] = set()
        self._closures: dict[str, frozenset[str]] = {}
        self._digests: dict[str, int] = {}

    def content(self, path: str) -> bytes:
        """Raises UnreadableSource."""
        if path not in self._contents:
            self._contents[path] = read_source(path)
        return self._contents[path]

    def relative(self, path: str) -> str:
        """From the root; a path outside it stays absolute."""
        return path.removeprefix(self._prefix)

    def closure(self, path: str) -> frozenset[str]:
        """A readable file, and all that it includes, directly or not."""
        if path not in self._closures:
            self._close(path)
        return self._closures[path]

    def is_included(self, path: str) -> bool:
        """Whether a file that has been read so far includes this one."""
        return path in self._included

    def digest(self, path: str) -> int:
        """Changes with the name or content of the file, or of anything that it includes."""
        return sum(map(self._digests.__getitem__, self.closure(path)))

    def _close(self, start: str) -> None:
        order, seen, cyclic = [], {start}, False
        stack = [(start, iter(self._included_by(start)))]
        while stack:
            header = next(stack[-1][1], None)
            if header is None:
                order.append(stack.pop()[0])
            elif header not in seen and header not in self._closures:
                seen.add(header)
                stack.append((header, iter(self._included_by(header))))
        closures, changed = self._closures, True
        while changed:
            changed = False
            for path in order:
                cyclic = cyclic or not all(header in closures for header in self._includes[path])
                merged = frozenset([path]).union(*(closures.get(h, (h,)) for h in self._includes[path]))
                changed |= cyclic and len(merged) != len(closures.get(path, ()))
                closures[path] = merged

    def _included_by(self, path: str) -> list[str]:
        content = self.content(path)
        named = os.fsencode(self.relative(path)) + b"\0" + content
        self._digests[path] = int.from_bytes(hashlib.sha256(named).digest()[:16])
        folder = path.rpartition("/")[0]
        found = []
        for name, quoted in includes(content):
            key = (folder, name, quoted)
            if key not in self._resolved:
                self._resolved[key] = next(filter(self._readable, self._candidates(*key)), None)
            if header := self._resolved[key]:
                found.append(header)
        self._includes[path] = found
        self._included.update(found)
        return found

    def _candidates(self, folder: str, name: str, quoted: bool) -> Iterable[str]:
        """With no build to ask: beside the file, in the include folders, above the file, then anywhere."""
        if "." not in name or name.startswith("/"):
            return
        for base in [folder] * quoted + self._include_dirs:
            yield os.path.normpath(f"{base}/{name}") if "./" in name else f"{base}/{name}"
        above = folder
        while "/" in name and "./" not in name and (above := above.rpartition("/")[0]):
            yield f"{above}/{name}"
        if quoted:
            suffix = "/" + name.lstrip("./")
            matches = [
                path for path in self._headers.get(suffix.rpartition("/")[2], ()) if path.endswith(suffix)
            ]
            yield from sorted(matches, key=lambda path: (-len(os.path.commonpath([path, folder])), path))

    @cached_property
    def _headers(self) -> dict[str, list[str]]:
        by_name = defaultdict(list)
        for path in walk(self.root, HEADER_SUFFIXES, strict=False):
            by_name[path.rpartition("/")[2]].append(path)
        return by_name

    def _readable(self, path: str) -> bool:
        if path in self._contents:
            return True
        folder, _, name = path.rpartition("/")
        if folder not in self._listings:
            try:
                self._listings[folder] = frozenset(os.listdir(folder))  # noqa: PTH208
            except (OSError, ValueError):
                self._listings[folder] = frozenset()
        try:
            return name in self._listings[folder] and self.content(path) is not None
        except UnreadableSource:
            return False
