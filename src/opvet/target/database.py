"""A compile_commands.json."""

from __future__ import annotations

import json
import os
import shlex
from pathlib import Path
from typing import Any

from opvet.errors import OpvetError
from opvet.files import read_text
from opvet.target.command import CompileCommand

DATABASE_NAME = "compile_commands.json"


class CompileDatabase:
    """`path` is the file, or the build folder that holds it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path, DATABASE_NAME) if Path(path).is_dir() else Path(path)
        self._entries: dict[Path, list[tuple[Path, str | list[str]]]] = {}
        try:
            entries = json.loads(read_text(self.path, "surrogateescape"))
        except OSError as error:
            raise OpvetError(f"cannot read {self.path}: {error.strerror}") from error
        except (ValueError, RecursionError) as error:
            raise self._refusal(str(error)) from error
        if not isinstance(entries, list):
            raise self._refusal("it is not a list")
        for number, entry in enumerate(entries, 1):
            if fault := _fault(entry):
                raise self._refusal(f"entry {number} {fault}")
            # A project often links to the file from its root, and relative folders start at the file itself.
            folder = self.path.resolve().parent / entry["directory"]
            source = Path(os.path.realpath(folder / entry["file"]))
            self._entries.setdefault(source, []).append((folder, entry.get("arguments") or entry["command"]))

    @property
    def sources(self) -> list[Path]:
        return list(self._entries)

    @property
    def commands(self) -> list[CompileCommand]:
        return [command for source in self._entries for command in self.commands_for(source)]

    def commands_for(self, source: Path) -> list[CompileCommand]:
        """A build may compile a source several times, with different flags."""
        source = Path(os.path.realpath(source))
        try:
            # Split on demand: it takes seconds for all of a large build's commands.
            commands = [
                CompileCommand(folder, source, tuple(shlex.split(words) if isinstance(words, str) else words))
                for folder, words in self._entries.get(source, ())
            ]
        except ValueError as error:
            raise self._refusal(f"the command for {source} cannot be split: {error}") from error
        return list(dict.fromkeys(commands))

    def _refusal(self, reason: str) -> OpvetError:
        return OpvetError(f"{self.path} is not a compilation database: {reason}")


def _fault(entry: Any) -> str:
    if not isinstance(entry, dict):
        return "is not an object"
    for key in ("directory", "file", "arguments" if entry.get("arguments") else "command"):
        if key not in entry:
            return f'has no "{key}"'
        texts = entry[key] if key == "arguments" else [entry[key]]
        if not isinstance(texts, list) or not all(map(_is_argument, texts)):
            return f'has a "{key}" that is not {"a list of strings" if key == "arguments" else "a string"}'
    return ""


def _is_argument(value: Any) -> bool:
    try:
        return isinstance(value, str) and b"\0" not in os.fsencode(value)
    except UnicodeError:
        return False
