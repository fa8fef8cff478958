"""Hold back a fix that changes a function which files outside its sight declare or use."""

import json
import re
from collections.abc import Collection, Iterable
from contextlib import suppress

from opvet.audit import cache
from opvet.audit.api import Exposure
from opvet.source.files import UnreadableSource, is_source, read_source, walk
from opvet.source.heads import angle_end, without_angles
from opvet.source.lexer import arguments, call_end, occurrences, words_in
from opvet.source.tree import SourceTree

_FEW_NAMES = 20  # up to this many, searching for each is quicker than listing a file's words
_AFTER_A_TYPE = re.compile(r"(?:\b(?!return\b|else\b|do\b|template\b)\w+[\s*&]+|[^->]>[\s*&]+)(?:\w+::)*$")
_LAUNCH = re.compile(r"\s*<<<.*?>>>", re.DOTALL)
_ENDS_A_PROTOTYPE = re.compile(r"[\w\s]*(?:;|=\s*0|->[^{;]*;)")


class Outsiders:
    """Searches the whole tree, audited or not."""

    def __init__(self, tree: SourceTree, audited: Collection[str], *, use_cache: bool) -> None:
        self._tree = tree
        self._audited = audited
        self._use_cache = use_cache
        self._naming: dict[str, list[str]] = {}

    def look_for(self, names: Iterable[str]) -> None:
        """One search serves all of them."""
        if not (wanted := sorted(set(names) - self._naming.keys())):
            return
        # Fixes add no mention of a function to a file that had none, so what is on disk will do.
        paths = sorted({*walk(self._tree.root, is_source, strict=False), *self._audited})
        key = cache.digest("mentions", wanted, cache.stamps(paths))
        stored = cache.load([key]) if self._use_cache else {}
        self._naming |= json.loads(stored[key]) if stored else _search(wanted, paths)
        if self._use_cache and not stored:
            cache.store({key: json.dumps({name: self._naming[name] for name in wanted})})

    def naming(self, name: str) -> list[str]:
        """The files that have the word."""
        self.look_for([name])
        return self._naming[name]

    def obstacle(self, exposure: Exposure) -> str:
        """Why the function cannot change, or nothing."""
        for path in self.naming(exposure.name):
            if path not in exposure.seen and (reason := self._obstacle_in(path, exposure)):
                return f"`{exposure.name}` {reason}"
        return ""

    def _obstacle_in(self, path: str, exposure: Exposure) -> str:
        shown, name = self._tree.relative(path), exposure.name
        code = self._tree.file(path).code
        places = list(occurrences(code, name))
        if places and not self._tree.closure(path).isdisjoint(exposure.homes):
            if path not in self._audited:
                return f"is also used in {shown}, which is not audited"
            is_safe = not exposure.callers_change and all(_is_plain_call(code, at, name) for at in places)
            return "" if is_safe else f"is also used in {shown}, in a way that might have to change"
        bare = self._tree.file(path).bare
        if exposure.is_internal:
            return ""
        if any(_is_prototype(bare, at, exposure) for at in occurrences(bare, name)):
            return f"is also declared in {shown}"
        # A file that uses the name, and sees no plain declaration of it, may have one from a macro.
        is_used = any(not bare.endswith((".", "->"), 0, at) for at in occurrences(bare, name))
        texts = (self._tree.file(each).bare for each in self.naming(name) if each in self._tree.closure(path))
        is_explained = any(_follows_a_type(text, at) for text in texts for at in occurrences(text, name))
        return f"may also be declared in {shown}" if is_used and not is_explained else ""


def _search(names: list[str], paths: list[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {name: [] for name in names}
    for path in paths:
        with suppress(UnreadableSource):
            text = read_source(path).decode("latin-1")
            if len(names) <= _FEW_NAMES and not any(name in text for name in names):
                continue
            for name in found.keys() & words_in(text):
                found[name].append(path)
    return found


def _after_name(code: str, at: int, name: str) -> int:
    """Past its template arguments and its launch's settings."""
    end = at + len(name)
    if code.startswith("<", end) and not code.startswith("<<<", end):
        end = angle_end(code, end + 1, len(code)) or end
    launch = _LAUNCH.match(code, end)
    return launch.end() if launch else end


def _follows_a_type(code: str, at: int) -> bool:
    return bool(_AFTER_A_TYPE.search(code, max(at - 200, 0), at))


def _is_prototype(code: str, at: int, exposure: Exposure) -> bool:
    start = _after_name(code, at, exposure.name)
    end = call_end(code, start)
    if end == start or not _follows_a_type(code, at) or not _ENDS_A_PROTOTYPE.match(code, end):
        return False
    listed = arguments(without_angles(code[start:end]), 0)
    return listed is None or len(listed[0]) == max(exposure.parameters, 1)


def _is_plain_call(code: str, at: int, name: str) -> bool:
    """With no subtraction among its arguments, whose unsigned result a 32-bit parameter would put right."""
    start = _after_name(code, at, name)
    end = call_end(code, start)
    return end > start and not _follows_a_type(code, at) and not re.search(r"-(?!>)|~", code[start:end])
