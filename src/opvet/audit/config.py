"""Settings from opvet.toml, or from `[tool.opvet]` in pyproject.toml."""

import difflib
import os
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opvet.errors import OpvetError

_LISTS = ("select", "ignore", "exclude", "include-dirs")
_KEYS = (*_LISTS, "check-dispatch", "sizes")


@dataclass(frozen=True)
class Config:
    path: Path | None = None
    select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()  # as in .gitignore, from the file's folder
    include_dirs: tuple[Path, ...] = ()
    check_dispatch: bool = False
    sizes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # added to sizes.toml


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
    return _validated(path.absolute(), table)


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
        # Settings are ASCII in all but comments and paths, so another encoding need not stop the run.
        text = path.read_bytes().decode("utf-8-sig", "replace")
        if path.name == "pyproject.toml" and "opvet" not in text:
            return None
        if "\0" in text:
            raise OpvetError(f"{path}: saved as UTF-16; save it as UTF-8")
        document = tomllib.loads(text)
    except OSError as error:
        raise OpvetError(f"{path}: {error.strerror}") from error
    except tomllib.TOMLDecodeError as error:
        raise OpvetError(f"{path}: not valid TOML: {error}") from error
    tools = document.get("tool")
    nested = tools.get("opvet") if isinstance(tools, dict) else None
    return nested if nested is not None or path.name == "pyproject.toml" else document


def _validated(path: Path, table: Any) -> Config:
    _check_keys(path, "the settings", table, _KEYS)
    select, ignore, exclude, folders = (_strings(path, key, table.get(key, [])) for key in _LISTS)
    if not isinstance(check_dispatch := table.get("check-dispatch", False), bool):
        raise OpvetError(f"{path}: check-dispatch must be true or false")
    sizes = table.get("sizes", {})
    if sizes != {}:
        _check_keys(path, "sizes", sizes, shipped_sizes())
    include_dirs = tuple(Path(os.path.normpath(path.parent / folder)) for folder in folders)
    if missing := [folder for folder in include_dirs if not folder.is_dir()]:
        raise OpvetError(f"{path}: include-dirs names {missing[0]}, which is not a folder")
    added = {key: _strings(path, f"sizes.{key}", names) for key, names in sizes.items()}
    return Config(path, select, ignore, exclude, include_dirs, check_dispatch, added)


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
