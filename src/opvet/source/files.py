"""Find source files, and read them as the bytes that they are."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from opvet.errors import OpvetError
from opvet.source.ignores import inherited_rules, is_ignored, repository_root, rules_in, tracked_files

_INCLUDED_CODE = (".inc", ".inl", ".ipp", ".tpp", ".tcc", ".txx", ".cuinc", ".cuinl")
HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".h++", ".cuh", *_INCLUDED_CODE)
SOURCE_SUFFIXES = (
    ".c",
    ".cc",
    ".cpp",
    ".cxx",
    ".c++",
    ".cu",
    ".hip",
    ".kps",
    ".mlu",
    ".xpu",
    *HEADER_SUFFIXES,
)
MAX_BYTES = 4 * 1024 * 1024

_LINK = "a link to a folder; name it to have it read"
_IGNORED = ".gitignore matches it, and git cannot say whether it is tracked; name it to have it read"


class UnreadableSource(OpvetError):
    """One file cannot be read as source. A run over many files reports it and goes on."""

    def __init__(self, path: str | Path, reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.reason = reason


def is_source(path: str) -> bool:
    """Whether a name is that of a C, C++ or kernel-language file, header or not, in upper or lower case."""
    return path.lower().endswith(SOURCE_SUFFIXES)


def is_header(path: str) -> bool:
    return path.lower().endswith(HEADER_SUFFIXES)


def read_source(path: str | Path) -> bytes:
    """The file's bytes, whatever their encoding and line endings."""
    try:
        if not os.path.isfile(path):  # noqa: PTH113 - opening a pipe would block
            raise UnreadableSource(path, "not a regular file")
        with open(path, "rb") as file:  # noqa: PTH123 - a Path for each file costs more than the read
            size = os.fstat(file.fileno()).st_size
            if size > MAX_BYTES:
                raise UnreadableSource(path, f"too large ({size:,} bytes; the limit is {MAX_BYTES:,})")
            content = file.read()
    except OSError as error:
        raise UnreadableSource(path, error.strerror or str(error)) from error
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise UnreadableSource(path, "saved as UTF-16; save it as UTF-8")
    if b"\0" in content:
        raise UnreadableSource(path, "a binary file")
    if b"\n" not in content and b"\r" in content.rstrip():
        raise UnreadableSource(path, "its lines end in CR alone; save it with LF or CRLF")
    return content


class FoundSources(NamedTuple):
    files: list[Path]  # absolute, sorted, each once
    passed_over: dict[str, str]  # what may hold more, and why it was not looked into


def find_sources(paths: Iterable[str | Path]) -> FoundSources:
    """The files named, and the sources in the folders named. What is named is read, ignored or not."""
    found: set[str] = set()
    passed_over: dict[str, str] = {}
    named = {Path(os.path.abspath(given)): given for given in paths}  # noqa: PTH100 - keep the user's view of links
    for path, given in named.items():
        if path.is_dir():
            found.update(walk(path, is_source, passed_over=passed_over))
        elif path.exists():
            found.add(str(path))
        else:
            raise OpvetError(f"{given}: no such file or folder")
    return FoundSources([Path(name) for name in sorted(found)], not_covered(passed_over, named))


def not_covered(passed_over: Mapping[str, str], named: Collection[Path]) -> dict[str, str]:
    """Less what was named itself, and the links that lead into what was."""
    real = [path.resolve() for path in named] if passed_over else []
    return {
        path: why
        for path, why in sorted(passed_over.items())
        if Path(path) not in named
        and not (why == _LINK and any(map(Path(path).resolve().is_relative_to, real)))
    }


def walk(
    folder: Path,
    wanted: Callable[[str], bool],
    *,
    gitignore: bool = True,
    strict: bool = True,
    skip_closed: bool = False,
    passed_over: dict[str, str] | None = None,
) -> Iterator[str]:
    """The files below an absolute folder whose names are wanted, in no order.

    Links to folders are not followed, and are added to `passed_over`. Unless `strict`, a closed folder is no
    error, and only folders are ignored, which is much quicker.
    """
    passed_over = {} if passed_over is None else passed_over
    pending = [(str(folder), inherited_rules(folder) if gitignore else ())]
    ignored: list[str] = []
    while pending:
        current, rules = pending.pop()
        try:
            entries = list(os.scandir(current))
        except OSError as error:
            if skip_closed or not strict:
                continue
            raise OpvetError(f"{current}: {error.strerror}") from error
        if gitignore and any(entry.name == ".gitignore" for entry in entries):
            rules += rules_in(Path(current), ".gitignore")
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                if is_ignored(entry.path + "/", rules):
                    ignored.append(entry.path)
                elif entry.name != ".git":
                    pending.append((entry.path, rules))
            elif entry.is_symlink() and os.path.isdir(entry.path):  # noqa: PTH112
                if not is_ignored(entry.path + "/", rules):
                    passed_over[entry.path] = _LINK
            elif wanted(entry.name):
                if strict and is_ignored(entry.path, rules):
                    ignored.append(entry.path)
                else:
                    yield entry.path
    yield from _tracked_among(ignored, wanted, passed_over if strict else None)


def _tracked_among(
    ignored: list[str], wanted: Callable[[str], bool], passed_over: dict[str, str] | None
) -> Iterator[str]:
    """The files that git tracks although .gitignore matches them, or a folder that they are in."""
    by_repository = defaultdict(list)
    for path in ignored:
        by_repository[repository_root(Path(path).parent)].append(path)
    for root, paths in by_repository.items():
        if root and (tracked := tracked_files(root)) is not None:
            files, folders = set(paths), tuple(f"{path}/" for path in paths)
            matched = (path for path in tracked if path in files or path.startswith(folders))
            yield from (path for path in matched if wanted(Path(path).name) and Path(path).is_file())
        elif passed_over is not None:
            for path in paths:
                if Path(path).is_file() or any(walk(Path(path), wanted, gitignore=False, strict=False)):
                    passed_over[path] = _IGNORED
