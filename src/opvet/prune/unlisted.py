"""Sources that the registry does not read. They are never edited, but they may call a kernel."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from opvet.files import decode_text
from opvet.registry.folders import may_register, paddle_root
from opvet.source.file import SourceFile
from opvet.source.files import UnreadableSource, read_source
from opvet.source.tree import SourceTree

MAX_BYTES = 64 * 2**20  # of all of them together


def _may_be_code(name: str) -> bool:
    """Also a module, or a template from which a build makes a source."""
    return may_register(name.removesuffix(".in")) or name.endswith((".cp", ".cppm", ".ixx"))


class UnlistedSources:
    """Those behind links, in hidden and vendored folders, included under any name, or oddly saved."""

    def __init__(self, members: SourceTree, top: Path) -> None:
        self.contents: dict[str, bytes] = {}  # by name
        self.unread: dict[str, str] = {}  # a name, and why even this failed
        self._members = members
        self._room = MAX_BYTES
        self._seen = {file.path for file in members.files.values()}
        self._other_files: dict[str, list[str]] = defaultdict(list)  # by their last names
        root = paddle_root(top)
        # Paddle's submodules are large, and do not depend on it.
        self._visited = {str(root / "third_party")} if root else set()
        found = [path for start in ([top, root / "paddle"] if root else [top]) for path in self._walk(start)]
        files = [*members.files.values(), *self._read(found)]
        while files:
            files = self._read(path for file in files for path in self._included_by(file))

    def _walk(self, start: Path) -> Iterator[str]:
        for folder, subfolders, names in os.walk(start, onerror=self._note_closed, followlinks=True):
            real = os.path.realpath(folder)
            if real in self._visited or (folder != str(start) and self._is_output(folder, names)):
                subfolders.clear()
                continue
            self._visited.add(real)
            subfolders[:] = sorted({*subfolders} - {".git"})
            for name in sorted(names):
                if not _may_be_code(name):
                    self._other_files[name].append(f"{folder}/{name}")
                # An editor's lock is a hidden link that leads nowhere.
                elif not name.startswith(".") or Path(folder, name).exists():
                    yield f"{folder}/{name}"

    def _is_output(self, folder: str, names: list[str]) -> bool:
        """A build folder has copies of the tree's own files, unless the build was made among the sources."""
        if "CMakeCache.txt" in names and "CMakeLists.txt" not in names:
            self.unread[self._members.relative(folder)] = "a build folder"
            return True
        return "pyvenv.cfg" in names

    def _note_closed(self, error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            self.unread[self._members.relative(error.filename)] = str(error.strerror)

    def _included_by(self, file: SourceFile) -> Iterator[str]:
        bases = (file.path.rpartition("/")[0], self._members.root)
        for include in file.includes:
            places = [os.path.normpath(os.path.join(base, include.name)) for base in bases]  # noqa: PTH118 - hot
            if include.quoted and self._seen.isdisjoint(places):
                yield from filter(os.path.isfile, places)
            namesakes = self._other_files.get(include.name.rpartition("/")[2], ())
            yield from (path for path in namesakes if path.endswith(f"/{include.name}"))

    def _read(self, paths: Iterable[str]) -> list[SourceFile]:
        files = []
        for path in paths:
            if path in self._seen or (real := os.path.realpath(path)) in self._seen:
                continue
            self._seen |= {path, real}
            name = self._members.relative(path)
            try:
                self.contents[name] = self._content(Path(path))
            except OSError as error:
                self.unread[name] = error.strerror or str(error)
            else:
                files.append(SourceFile(path, self.contents[name], name))
        return files

    def _content(self, path: Path) -> bytes:
        size = path.stat().st_size
        if not path.is_file():
            raise OSError("not a regular file")
        if size > self._room:
            raise OSError(f"such files are read up to {MAX_BYTES // 2**20} MiB in all")
        self._room -= size
        try:
            return read_source(path)
        except UnreadableSource:
            # Nothing is written back, so its text will do in place of its bytes.
            return decode_text(path.read_bytes()).replace("\0", " ").encode()
