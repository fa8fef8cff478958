"""Change many files as one step that can be undone, and that a kill cannot leave half made for good.

The old contents go into an archive inside the tree before any source is touched. The archive is
`N.pending` while files are being replaced, in either direction, and `N.zip` once all of them are.
"""

import fcntl
import hashlib
import json
import os
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from opvet.errors import OpvetError
from opvet.prune.plan import FileChange

FOLDER = ".opvet-prune"
FORMAT_VERSION = 1


class Record(NamedTuple):
    """One `--write`, as the journal remembers it."""

    originals: dict[str, bytes]
    written: dict[str, str]  # the digest of what replaced each
    registry: list[Any]  # what the pruned tree should register


class Journal:
    def __init__(self, top: Path) -> None:
        self._top = top
        self._folder = top / FOLDER
        if self._folder.is_symlink():
            raise OpvetError(f"{self._folder} is a link, and opvet writes only inside the tree; remove it")

    @contextmanager
    def locked(self) -> Iterator[None]:
        descriptor = os.open(self._top, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise OpvetError(f"another opvet is changing {self._top}") from None
            yield
        finally:
            os.close(descriptor)

    @property
    def is_interrupted(self) -> bool:
        return bool(self._archives(".pending"))

    def last(self) -> Record | None:
        return next(map(_read, self._archives(".zip")), None)

    def write(self, changes: Sequence[FileChange], registry: list[Any]) -> None:
        for change in changes:
            if self._inside(change.name).read_bytes() != change.before:
                raise OpvetError(f"{self._top / change.name} changed while opvet was planning; run it again")
        number = 1 + max((int(path.stem) for path in self._archives(".zip")), default=0)
        pending = self._folder / f"{number}.pending"
        try:
            _write_archive(draft := self._drafts() / "archive", changes, registry)
            draft.replace(pending)
            self._replace({change.name: change.after for change in changes})
            pending.replace(pending.with_suffix(".zip"))
        except BaseException as error:
            self.recover()
            if isinstance(error, OSError):
                raise OpvetError(f"nothing was pruned: {error}") from error
            raise
        self._tidy()

    def recover(self) -> list[str]:
        """Put back the files of a write, or an undo, that did not finish. Returns their names."""
        restored = [name for archive in self._archives(".pending") for name in self._restore(archive)]
        self._tidy()
        return restored

    def undo(self) -> list[str]:
        if self.is_interrupted:
            return self.recover()
        if not (archives := self._archives(".zip")):
            raise OpvetError(f"there is no `opvet prune --write` to undo in {self._top}")
        try:
            return self._restore(archives[0])
        finally:
            self._tidy()

    def _restore(self, archive: Path) -> list[str]:
        record = _read(archive)
        contents = {}
        for name, original in record.originals.items():
            path = self._inside(name)
            current = path.read_bytes() if path.exists() else None
            if current not in (None, original) and _digest(current or b"") != record.written[name]:
                raise OpvetError(
                    f"{path} was edited after it was pruned, so nothing was undone; "
                    "move it away and run --undo again, which restores it"
                )
            if current != original:
                contents[name] = original
        archive = archive.replace(archive.with_suffix(".pending"))
        self._replace(contents)
        archive.unlink()
        return list(record.originals)

    def _replace(self, contents: dict[str, bytes]) -> None:
        """Write every new file first, so that a full disk stops the step before it has begun."""
        drafts = self._drafts()
        moves = []
        for number, (name, content) in enumerate(contents.items()):
            draft, path = drafts / str(number), self._inside(name)
            with draft.open("xb") as stream:
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
            if path.exists():
                shutil.copymode(path, draft)
            moves.append((draft, path))
        for draft, path in moves:
            draft.replace(path)

    def _drafts(self) -> Path:
        """A new, empty folder."""
        self._folder.mkdir(exist_ok=True)
        if not os.path.lexists(ignore := self._folder / ".gitignore"):
            ignore.write_text("*\n")
        shutil.rmtree(drafts := self._folder / "drafts", ignore_errors=True)
        drafts.mkdir()
        return drafts

    def _tidy(self) -> None:
        shutil.rmtree(self._folder / "drafts", ignore_errors=True)
        if self._folder.is_dir() and {path.name for path in self._folder.iterdir()} <= {".gitignore"}:
            shutil.rmtree(self._folder)

    def _archives(self, suffix: str) -> list[Path]:
        """Newest first."""
        found = [path for path in self._folder.glob(f"*{suffix}") if path.stem.isdecimal()]
        return sorted(found, key=lambda path: -int(path.stem))

    def _inside(self, name: str) -> Path:
        path = self._top / name
        if path.resolve() != path or not path.is_relative_to(self._top):
            raise OpvetError(f"{name} is a link or leaves {self._top}, and opvet writes only inside the tree")
        return path


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _write_archive(path: Path, changes: Sequence[FileChange], registry: list[Any]) -> None:
    files = {change.name: _digest(change.after) for change in changes}
    with path.open("xb") as stream:
        with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            manifest = {"version": FORMAT_VERSION, "files": files, "registry": registry}
            archive.writestr("manifest.json", json.dumps(manifest))
            for number, change in enumerate(changes):
                archive.writestr(str(number), change.before)
        stream.flush()
        os.fsync(stream.fileno())


def _read(path: Path) -> Record:
    try:
        with zipfile.ZipFile(path) as archive:
            manifest = json.loads(archive.read("manifest.json"))
            if manifest["version"] > FORMAT_VERSION:
                raise OpvetError(f"{path} was written by a newer opvet; upgrade opvet")
            originals = {name: archive.read(str(number)) for number, name in enumerate(manifest["files"])}
            return Record(originals, dict(manifest["files"]), list(manifest["registry"]))
    except (zipfile.BadZipFile, zlib.error, KeyError, TypeError, ValueError) as error:
        raise OpvetError(f"{path} is damaged ({error}); restore the sources from version control") from error
