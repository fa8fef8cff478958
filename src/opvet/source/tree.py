"""A source tree: its files, and which includes which."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path

from opvet.source.file import Include, SourceFile
from opvet.source.files import UnreadableSource, is_header, read_source, walk


class SourceTree:
    """Paths are absolute strings. `overlay` holds contents that stand in for what is on disk.

    Given `members`, the tree is those files, and they are read at once. Otherwise it is whatever is on disk,
    and a file is read when it is asked for or included.
    """

    def __init__(
        self,
        root: Path,
        include_dirs: Sequence[Path] = (),
        overlay: Mapping[str, bytes] | None = None,
        members: Iterable[str] | None = None,
    ) -> None:
        self.root = root
        self.files: dict[str, SourceFile] = {}  # the members, by name
        self.unreadable: dict[str, str] = {}  # the name of what could not be a member, and why
        self._prefix = str(root).rstrip("/") + "/"
        self._include_dirs = [str(folder) for folder in (*include_dirs, root)]
        self._overlay = overlay or {}
        self._is_closed = members is not None
        self._read: dict[str, SourceFile] = {}
        self._listings: dict[str, frozenset[str]] = {}
        self._placed: dict[tuple[str, str, bool], str | None] = {}
        self._includes: dict[str, list[str]] = {}
        self._included: set[str] = set()
        self._possible: dict[tuple[SourceFile, bool], list[SourceFile]] = {}
        self._closures: dict[str, frozenset[str]] = {}
        self._digests: dict[str, int] = {}
        for path in members or ():
            try:
                self.files[self.relative(path)] = self.file(path)
            except UnreadableSource as error:
                self.unreadable[self.relative(path)] = error.reason

    def file(self, path: str) -> SourceFile:
        """Raises UnreadableSource."""
        if path not in self._read:
            content = self._overlay[path] if path in self._overlay else read_source(path)
            self._read[path] = SourceFile(path, content, self.relative(path))
        return self._read[path]

    def content(self, path: str) -> bytes:
        """Raises UnreadableSource."""
        return self.file(path).content

    def forget(self, path: str) -> None:
        """Free all that has been worked out about a file, and keep its bytes."""
        self._read[path] = SourceFile(path, self.content(path), self.relative(path))

    def with_contents(self, contents: Mapping[str, bytes]) -> "SourceTree":
        """The members as they would be with these contents, given by name."""
        changed = SourceTree(self.root, members=())
        edited = {name: SourceFile(self.path(name), content, name) for name, content in contents.items()}
        changed.files, changed.unreadable = self.files | edited, self.unreadable
        changed._read = {file.path: file for file in changed.files.values()}
        return changed

    def relative(self, path: str) -> str:
        """A file's name from the root. A path outside it stays absolute."""
        return path.removeprefix(self._prefix)

    def path(self, name: str) -> str:
        return os.fspath(self.root / name)

    def shown(self, name: str) -> str:
        """A file's path as reports give it."""
        return os.path.relpath(self.path(name))

    def closure(self, path: str) -> frozenset[str]:
        """A readable file, and the likeliest file for each of its includes, direct or not."""
        if path not in self._closures:
            self._close(path)
        return self._closures[path]

    def is_included(self, path: str) -> bool:
        """Whether the file is in the closure of another that has been asked for."""
        return path in self._included

    def digest(self, path: str) -> int:
        """Changes with the name or content of any file in the closure."""
        return sum(map(self._digests.__getitem__, self.closure(path)))

    def included(self, file: SourceFile, *, surely: bool = False) -> list[SourceFile]:
        """Every file that one of the includes of `file` may mean. With `surely`, those of every build."""
        if (file, surely) not in self._possible:
            found = self._possible[file, surely] = []
            for include in file.includes:
                placed = self._place(file, include)
                paths = [placed] if placed else self._namesakes(file, include)
                if not surely or (len(paths) == 1 and not file.is_conditional(include.start)):
                    found += map(self.file, paths)
        return self._possible[file, surely]

    def reached(self, file: SourceFile, *, surely: bool = False) -> list[SourceFile]:
        """The same, directly or not, nearest first."""
        found, level = {file: None}, [file]
        while level:
            included = (self.included(current, surely=surely) for current in level)
            level = [header for header in dict.fromkeys(chain.from_iterable(included)) if header not in found]
            found.update(dict.fromkeys(level))
        return list(found)[1:]

    def _close(self, start: str) -> None:
        order, seen, cyclic = [], {start}, False
        stack = [(start, iter(self._likeliest(start)))]
        while stack:
            header = next(stack[-1][1], None)
            if header is None:
                order.append(stack.pop()[0])
            elif header not in seen and header not in self._closures:
                seen.add(header)
                stack.append((header, iter(self._likeliest(header))))
        closures, changed = self._closures, True
        while changed:
            changed = False
            for path in order:
                cyclic = cyclic or not all(header in closures for header in self._includes[path])
                merged = frozenset([path]).union(*(closures.get(h, (h,)) for h in self._includes[path]))
                changed |= cyclic and len(merged) != len(closures.get(path, ()))
                closures[path] = merged

    def _likeliest(self, path: str) -> list[str]:
        file = self.file(path)
        named = os.fsencode(file.name) + b"\0" + file.content
        self._digests[path] = int.from_bytes(hashlib.sha256(named).digest()[:16])
        found = self._includes[path] = []
        for include in file.includes:
            if placed := self._place(file, include):
                found.append(placed)
            elif include.quoted or "/" in include.name:  # `<math.h>` is not the tree's own math.h
                found += self._namesakes(file, include)[:1]
        self._included.update(found)
        return found

    def _place(self, file: SourceFile, include: Include) -> str | None:
        """The file that an include means, if it is where a compiler would look."""
        key = (file.path.rpartition("/")[0], include.name, include.quoted)
        if key not in self._placed:
            places = (
                path for name in _spellings(include.name) for path in self._places(key[0], name, key[2])
            )
            self._placed[key] = next(filter(self._has, places), None)
        return self._placed[key]

    def _places(self, folder: str, name: str, quoted: bool) -> Iterator[str]:
        """With no build to ask: beside the file, in the include folders, then above the file."""
        if "." not in name or name.startswith("/"):
            return
        for base in [folder, *self._include_dirs] if quoted else self._include_dirs:
            yield os.path.normpath(f"{base}/{name}") if "./" in name else f"{base}/{name}"
        while "/" in name and "./" not in name and (folder := folder.rpartition("/")[0]):
            yield f"{folder}/{name}"

    def _namesakes(self, file: SourceFile, include: Include) -> list[str]:
        """The files that some include path could select, nearest first."""
        endings = ["/" + name.lstrip("./") for name in _spellings(include.name)]
        folder = file.path.rpartition("/")[0]
        found = [
            path
            for ending in endings
            for path in self._by_basename.get(ending.rpartition("/")[2], ())
            if (path.endswith(ending) or (self._is_closed and ending.endswith(f"/{self.relative(path)}")))
            and self._has(path)
        ]
        return sorted(found, key=lambda path: (-len(os.path.commonpath([path, folder])), path))

    @cached_property
    def _by_basename(self) -> dict[str, list[str]]:
        paths = defaultdict(list)
        for path in self._read if self._is_closed else walk(self.root, is_header, strict=False):
            paths[path.rpartition("/")[2]].append(path)
        return paths

    def _has(self, path: str) -> bool:
        if path in self._read or path in self._overlay:
            return True
        if self._is_closed:
            return False
        folder, _, name = path.rpartition("/")
        if folder not in self._listings:
            try:
                self._listings[folder] = frozenset(os.listdir(folder))  # noqa: PTH208
            except (OSError, ValueError):
                self._listings[folder] = frozenset()
        try:
            return name in self._listings[folder] and self.file(path) is not None
        except UnreadableSource:
            return False


def _spellings(name: str) -> list[str]:
    """A file that is saved as GBK can include one whose name on disk is UTF-8, and the other way round."""
    names = [name]
    for written, on_disk in (("gb18030", "utf-8"), ("utf-8", "gb18030")) if not name.isascii() else ():
        with suppress(UnicodeError):
            names.append(os.fsdecode(os.fsencode(name).decode(written).encode(on_disk)))
    return names
