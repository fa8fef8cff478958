"""Find source files, and read them as the bytes that they are."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from pathspec import GitIgnoreSpec

from opvet.errors import OpvetError
from opvet.files import read_text

HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl")
SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".kps", ".xpu", *HEADER_SUFFIXES)
MAX_BYTES = 4 * 1024 * 1024

_Rules = tuple[tuple[str, GitIgnoreSpec], ...]  # (folder with a closing slash, its patterns), outermost first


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


def find_sources(paths: Iterable[str | Path]) -> list[Path]:
    """The files named, and the sources in the folders named: absolute, sorted, each once.

    What is named outright is taken even if git ignores it. Links to folders are not followed.
    """
    found: set[str] = set()
    for given in paths:
        path = Path(os.path.abspath(given))  # noqa: PTH100 - keep the user's view of links
        if path.is_dir():
            found.update(walk(path, is_source))
        elif path.exists():
            found.add(str(path))
        else:
            raise OpvetError(f"{given}: no such file or folder")
    return [Path(name) for name in sorted(found)]


def walk(
    folder: Path,
    wanted: Callable[[str], bool],
    *,
    gitignore: bool = True,
    strict: bool = True,
    skip_closed: bool = False,
) -> Iterator[str]:
    """The files below an absolute folder whose names are wanted, in no order.

    Unless `strict`, a closed folder is passed over, and only folders are ignored, which is much quicker.
    """
    pending = [(str(folder), _inherited_rules(folder) if gitignore else ())]
    while pending:
        current, rules = pending.pop()
        try:
            entries = list(os.scandir(current))
        except OSError as error:
            if skip_closed or not strict:
                continue
            raise OpvetError(f"{current}: {error.strerror}") from error
        if gitignore and any(entry.name == ".gitignore" for entry in entries):
            rules += _rules_in(Path(current), ".gitignore")
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                if entry.name != ".git" and not _ignored(entry.path + "/", rules):
                    pending.append((entry.path, rules))
            elif wanted(entry.name) and not (strict and _ignored(entry.path, rules)):
                yield entry.path


def repository_root(path: Path) -> Path | None:
    """The git work tree that holds an absolute path."""
    return next((folder for folder in (path, *path.parents) if (folder / ".git").exists()), None)


def _inherited_rules(folder: Path) -> _Rules:
    root = repository_root(folder)
    if root is None:
        return ()
    rules = _rules_in(root, ".git/info/exclude")
    for parent in reversed(folder.parents):
        if parent.is_relative_to(root):
            rules += _rules_in(parent, ".gitignore")
    # Whoever names an ignored folder, such as a virtual environment, wants what is in it.
    return () if _ignored(f"{folder}/", rules) else rules


def _rules_in(folder: Path, name: str) -> _Rules:
    try:
        lines = read_text(folder / name, "surrogateescape").splitlines()
    except (OSError, UnicodeError):
        return ()
    try:
        spec = GitIgnoreSpec.from_lines(lines)
    except ValueError:
        spec = GitIgnoreSpec.from_lines(filter(_is_pattern, lines))
    return ((str(folder).rstrip("/") + "/", spec),)


def _is_pattern(line: str) -> bool:
    """git passes over a malformed line."""
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True


def _ignored(path: str, rules: Sequence[tuple[str, GitIgnoreSpec]]) -> bool:
    for folder, spec in reversed(rules):
        verdict = spec.check_file(path[len(folder) :]).include
        if verdict is not None:
            return verdict
    return False
