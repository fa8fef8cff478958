"""Change many files as one step that can be undone, and that a kill cannot leave half made for good.

The old contents go into an archive before any source is touched. The archive is `N.pending` while files
are being replaced, in either direction. Once all of them are, it is `N.zip`, or gone if it cannot be undone.
"""

import fcntl
import hashlib
import json
import os
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from opvet.errors import OpvetError
from opvet.files import copy_ownership
from opvet.source.signals import held_signals

FORMAT_VERSION = 1
_IN_PLACE = "in-place"  # names the file that is being overwritten, which a kill may leave half written


class JournalKind(NamedTuple):
    folder: str
    verb: str  # what was done to a file
    recovery: str  # the command that puts files back
    can_undo: bool


PRUNE = JournalKind(".opvet-prune", "pruned", "opvet prune --undo", can_undo=True)
FIX = JournalKind(".opvet-fix", "fixed", "opvet audit --fix", can_undo=False)


class Record(NamedTuple):
    """One write, as the journal remembers it."""

    originals: dict[str, bytes]
    written: dict[str, str]  # the digest of what replaced each
    registry: list[Any]  # what the pruned tree should register


class Journal:
    """Files go by their names from `top`. The journal is kept there, unless it is given a `folder`."""

    def __init__(self, top: Path, kind: JournalKind = PRUNE, folder: Path | None = None) -> None:
        self.top = top
        self.folder = folder or top / kind.folder
        self._kind = kind
        if self.folder.is_symlink():
            raise OpvetError(f"{self.folder} is a link, and opvet writes only inside the tree; remove it")

    @contextmanager
    def locked(self) -> Iterator[None]:
        descriptor = os.open(self.top, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise OpvetError(f"another opvet is changing {self.top}") from None
            yield
        finally:
            os.close(descriptor)

    @property
    def is_interrupted(self) -> bool:
        return bool(self._archives(".pending"))

    def last(self) -> Record | None:
        return next(map(_read, self._archives(".zip")), None)

    def first_contents(self, known: Mapping[str, bytes]) -> dict[str, bytes]:
        """Each written file as it was before all writes. `known` stands in for what is on disk.

        A file that was since replaced, as by a checkout, has no earlier contents.
        """
        contents: dict[str, bytes] = {}
        for record in map(_read, self._archives(".zip")):
            for name, original in record.originals.items():
                path = self.top / name
                later = contents.get(name, known.get(name))
                if later is None and path.is_file():
                    later = path.read_bytes()
                if later is not None and _digest(later) == record.written[name]:
                    contents[name] = original
        return contents

    def refuse_other_writes(self) -> None:
        """Files that change now could no longer be put back by the command that was killed."""
        for kind in (PRUNE, FIX):
            if kind != self._kind and Journal(self.top, kind).is_interrupted:
                raise OpvetError(f"a write to {self.top} did not finish; run `{kind.recovery}` first")

    def write(self, changes: Mapping[str, tuple[bytes, bytes]], registry: Sequence[Any] = ()) -> None:
        """`changes` has each file's bytes before and after. On an error or a signal, all are put back."""
        for name, (before, _) in changes.items():
            if self._inside(name).read_bytes() != before:
                raise OpvetError(f"{self.top / name} changed while opvet was planning; run it again")
        number = 1 + max((int(path.stem) for path in self._archives(".zip")), default=0)
        pending = self.folder / f"{number}.pending"
        with held_signals() as signals:
            try:
                _write_archive(draft := self._new_file("archive"), changes, registry)
                draft.replace(pending)
                self._replace({name: after for name, (_, after) in changes.items()})
                if signals:
                    raise OpvetError(f"interrupted; nothing was {self._kind.verb}")
                if self._kind.can_undo:
                    pending.replace(pending.with_suffix(".zip"))
                else:
                    pending.unlink()
            except BaseException:
                self._take_back()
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
            raise OpvetError(f"there is no `opvet prune --write` to undo in {self.top}")
        try:
            return self._restore(archives[0])
        finally:
            self._tidy()

    def _take_back(self) -> None:
        try:
            self.recover()
        except OSError as error:
            raise OpvetError(
                f"some files are {self._kind.verb} and could not be put back ({error}); "
                f"`{self._kind.recovery}` will do that"
            ) from error

    def _restore(self, archive: Path) -> list[str]:
        record = _read(archive)
        note = self.folder / _IN_PLACE
        torn = os.fsdecode(note.read_bytes()) if note.is_file() else None
        contents = {}
        for name, original in record.originals.items():
            path = self._inside(name)
            current = path.read_bytes() if path.exists() else None
            if current == original:
                continue
            if current is not None and name != torn and _digest(current) != record.written[name]:
                raise OpvetError(
                    f"{path} was edited after it was {self._kind.verb}, so nothing was undone; move it away "
                    f"and run `{self._kind.recovery}` again, which restores it, or remove {archive} to keep "
                    "the files as they are"
                )
            contents[name] = original
        with held_signals():
            archive = archive.replace(archive.with_suffix(".pending"))
            for name in record.originals:
                _discard(_draft_of(self.top / name))
            self._replace(contents)
            archive.unlink()
        return list(record.originals)

    def _replace(self, contents: dict[str, bytes]) -> None:
        """Write every new file first, so that a full disk stops the step before it has begun."""
        paths = {name: self._inside(name) for name in contents}
        drafts = {name: _write_draft(paths[name], content) for name, content in contents.items()}
        for name, draft in drafts.items():
            if draft:
                draft.replace(paths[name])
            else:
                self._overwrite(name, contents[name])

    def _overwrite(self, name: str, content: bytes) -> None:
        with (self.top / name).open("r+b") as stream:
            if os.fstat(stream.fileno()).st_nlink > 1:
                raise PermissionError(f"{self.top / name} has a hard link, and cannot be replaced by a copy")
            (note := self._new_file(_IN_PLACE)).write_bytes(os.fsencode(name))
            stream.write(content)
            stream.truncate()
            _flush(stream)
        note.unlink()

    def _new_file(self, name: str) -> Path:
        """A free path in the journal's folder."""
        self.folder.mkdir(parents=True, exist_ok=True)
        if not os.path.lexists(ignore := self.folder / ".gitignore"):
            ignore.write_text("*\n")
        _discard(self.folder / name)
        return self.folder / name

    def _tidy(self) -> None:
        if self.folder.is_dir() and not self.is_interrupted:
            _discard(self.folder / "archive")
            _discard(self.folder / _IN_PLACE)
            shutil.rmtree(self.folder / "drafts", ignore_errors=True)  # where earlier releases wrote them
            if {path.name for path in self.folder.iterdir()} <= {".gitignore"}:
                shutil.rmtree(self.folder)

    def _archives(self, suffix: str) -> list[Path]:
        """Newest first."""
        found = [path for path in self.folder.glob(f"*{suffix}") if path.stem.isdecimal()]
        return sorted(found, key=lambda path: -int(path.stem))

    def _inside(self, name: str) -> Path:
        path = self.top / name
        if path.resolve() != path or not path.is_relative_to(self.top):
            raise OpvetError(f"{name} is a link or leaves {self.top}, and opvet writes only inside the tree")
        return path


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _draft_of(path: Path) -> Path:
    """Beside the file, as a rename cannot cross file systems; and with a name that a later run can tell."""
    return path.with_name(f".opvet-{_digest(os.fsencode(path.name))[:16]}.tmp")


def _write_draft(path: Path, content: bytes) -> Path | None:
    """A file to replace `path`, with its owner, group and mode. None if this user cannot make one."""
    draft = _draft_of(path)
    try:
        _discard(draft)
        with draft.open("xb") as stream:
            if path.exists():
                copy_ownership(path, draft)
                shutil.copystat(path, draft)
                os.utime(draft)  # a build must see that the file is new
            stream.write(content)
            _flush(stream)
    except PermissionError:
        _discard(draft)
        return None
    return draft


def _discard(path: Path) -> None:
    # Unlinking nothing is an error on a read-only file system.
    if os.path.lexists(path):
        path.unlink()


def _flush(stream: BinaryIO) -> None:
    stream.flush()
    os.fsync(stream.fileno())


def _write_archive(path: Path, changes: Mapping[str, tuple[bytes, bytes]], registry: Sequence[Any]) -> None:
    files = {name: _digest(after) for name, (_, after) in changes.items()}
    with path.open("xb") as stream:
        with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            manifest = {"version": FORMAT_VERSION, "files": files, "registry": registry}
            archive.writestr("manifest.json", json.dumps(manifest))
            for number, (before, _) in enumerate(changes.values()):
                archive.writestr(str(number), before)
        _flush(stream)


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
