"""Settings from opvet.toml, or from `[tool.opvet]` in pyproject.toml."""

import difflib
import os
import posixpath
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opvet.errors import OpvetError
from opvet.files import read_text

_LISTS = ("select", "ignore", "exclude", "include-dirs")
_KEYS = (*_LISTS, "check-dispatch", "size-check", "sizes")
_NAME = re.compile(r"(?:::)?(?:\w+::)*([^\W\d]\w*)")
_GLOB = re.compile(r"(?:[\w*?]|\[!?[\w-]+\])+")
# In .gitignore a backslash escapes these characters. Any other backslash is a Windows path separator.
_WINDOWS_SEPARATOR = re.compile(r"\\(?![#! \[\]])")


@dataclass(frozen=True)
class Config:
    path: Path | None = None
    select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()  # as in .gitignore, from the file's folder
    include_dirs: tuple[Path, ...] = ()
    check_dispatch: bool = False
    sizes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # added to sizes.toml
    size_check: str = ""  # the statement that `--dispatch` checks a size with; `{}` stands for the size


def find_root(paths: Sequence[Path]) -> Path:
    """The top of the tree that holds some absolute paths. Includes and ids start there."""
    common = _common_folder(paths)
    for folder in (common, *common.parents):
        if is_top(folder):
            return folder
    if settings := find_config(paths).path:
        return settings.parent
    here = Path.cwd()
    return here if common.is_relative_to(here) and not Path.home().is_relative_to(here) else common


def is_top(folder: Path) -> bool:
    """Whether a folder is the top of a repository, or of Paddle's sources or headers."""
    return (folder / ".git").exists() or (folder / "paddle" / "phi").is_dir()


def find_config(paths: Sequence[Path]) -> Config:
    """The nearest settings at or above some absolute paths, within their repository."""
    common = _common_folder(paths)
    for folder in (common, *common.parents):
        for path in (folder / "opvet.toml", folder / "pyproject.toml"):
            if path.is_file() and (table := _table(path)) is not None:
                return _validated(path, table)
        if (folder / ".git").exists():
            break
    return Config()


def load_config(path: Path) -> Config:
    table = _table(path)
    if table is None:
        raise OpvetError(f"{path}: there is no [tool.opvet] table")
    return _validated(Path(os.path.abspath(path)), table)  # noqa: PTH100 - absolute() would keep the `..`


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about a name that is not among `known`."""
    choices = sorted(known)
    close = difflib.get_close_matches(name, choices, n=1)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(choices)}"


def _common_folder(paths: Sequence[Path]) -> Path:
    common = Path(os.path.commonpath(paths))
    return common if common.is_dir() else common.parent


def _table(path: Path) -> Any:
    try:
        text = read_text(path)
        if path.name == "pyproject.toml" and "opvet" not in text:
            return None
        document = tomllib.loads(text)
    except OSError as error:
        raise OpvetError(f"{path}: {error.strerror}") from error
    except tomllib.TOMLDecodeError as error:
        raise OpvetError(f"{path}: not valid TOML: {error}") from error
    tools = document.get("tool")
    nested = tools.get("opvet") if isinstance(tools, dict) else None
    if path.name == "pyproject.toml":
        if "opvet" in document:
            raise OpvetError(f"{path}: [opvet] has no effect here; write [tool.opvet]")
    elif nested is not None and (stray := [key for key in _KEYS if key in document]):
        raise OpvetError(f"{path}: {stray[0]} has no effect outside [tool.opvet]; move it there")
    return nested if nested is not None or path.name == "pyproject.toml" else document


def _validated(path: Path, table: Any) -> Config:
    _check_keys(path, "the settings", table, _KEYS)
    select, ignore, exclude, folders = (_strings(path, key, table.get(key, [])) for key in _LISTS)
    if not isinstance(check_dispatch := table.get("check-dispatch", False), bool):
        raise OpvetError(f"{path}: check-dispatch must be true or false")
    size_check = table.get("size-check", "")
    if not isinstance(size_check, str) or (
        size_check and ("{}" not in size_check or not size_check.isascii())
    ):
        raise OpvetError(f"{path}: size-check must be a statement in ASCII, with {{}} for the size")
    sizes = table.get("sizes", {})
    if sizes != {}:
        _check_keys(path, "sizes", sizes, shipped_sizes())
    include_dirs = tuple(Path(os.path.normpath(path.parent / folder)) for folder in folders)
    if missing := [folder for folder in include_dirs if not folder.is_dir()]:
        raise OpvetError(f"{path}: include-dirs names {missing[0]}, which is not a folder")
    added = {
        key: tuple(_size_entry(path, key, name) for name in _strings(path, f"sizes.{key}", names))
        for key, names in sizes.items()
    }
    patterns = tuple(_exclude_pattern(path, pattern) for pattern in exclude)
    return Config(path, select, ignore, patterns, include_dirs, check_dispatch, added, size_check)


def _size_entry(path: Path, key: str, entry: str) -> str:
    """As the rules look it up: a glob in a list of names, and elsewhere the last part of one name."""
    if key.endswith("-names"):
        if _GLOB.fullmatch(entry):
            return entry
        wanted = "a glob over one name, such as 'num_*'"
    elif name := _NAME.fullmatch(entry):
        return name[1]
    else:
        wanted = "a bare name, with no object, parentheses, template arguments or wildcard"
    raise OpvetError(f"{path}: sizes.{key} has {entry!r}, which can never match; write {wanted}")


def _exclude_pattern(path: Path, pattern: str) -> str:
    """As .gitignore spells it."""
    sign, body = ("!", pattern[1:]) if pattern.startswith("!") else ("", pattern)
    if _WINDOWS_SEPARATOR.search(body):
        problem = "part folders with /, not with a backslash"
    elif ".." in body.split("/"):
        problem = "a pattern cannot lead out of its folder with .."
    elif _is_absolute(body, path.parent):
        problem = f"it is an absolute path; write it from {path.parent}"
    elif not body.strip("./"):
        problem = "it names no file or folder"
    else:
        anchor = "/" if body.startswith(("./", "/")) else ""
        closing = "/" if body.endswith("/") else ""
        return f"{sign}{anchor}{posixpath.normpath(body).lstrip('/')}{closing}"
    raise OpvetError(f"{path}: exclude has '{pattern}', which can never match: {problem}")


def _is_absolute(pattern: str, folder: Path) -> bool:
    """A leading slash only anchors a pattern, unless what follows is found from the disk's root alone."""
    if re.match(r"~/|[A-Za-z]:/", pattern):
        return True
    start = Path(*Path(pattern).parts[:3])
    if not start.is_absolute() or len(start.parts) < 3:
        return False
    return os.path.lexists(start) and not os.path.lexists(folder / start.parts[1])


def shipped_sizes() -> dict[str, list[str]]:
    """What counts as a size, before a project adds its own."""
    return tomllib.loads((Path(__file__).parent / "sizes.toml").read_text("utf-8"))


def _check_keys(path: Path, what: str, table: Any, known: Iterable[str]) -> None:
    if not isinstance(table, dict):
        raise OpvetError(f"{path}: {what} must be a table")
    for key in table.keys() - set(known):
        raise OpvetError(f"{path}: unknown key {key!r} in {what}; {suggestion(key, known)}")


def _strings(path: Path, key: str, value: Any) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise OpvetError(f"{path}: {key} must be a list of strings")
    return tuple(value)
