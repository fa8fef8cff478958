"""The definition that a function's or a functor's name has in a tree, on one device."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from opvet.source.declarations import Declaration, Outline
from opvet.source.file import SourceFile
from opvet.source.lexer import WORD, call_end, flattened, mask, occurrences
from opvet.source.macros import Macro, UnreadableError, expand
from opvet.source.tree import SourceTree

_DEVICE_PATHS = {
    "CPU": re.compile(r"/(cpu|onednn)/"),
    "GPU": re.compile(r"/(gpu|gpudnn|kps)/|\.(cu|cuh|kps|cu\.h)$"),
    "XPU": re.compile(r"/xpu/"),
}
# Each of these has kernels of its own under the names of the plain ones.
_FAMILY = re.compile(r"/(sparse|selected_rows|strings|onednn|custom)/")
_CONTEXT = re.compile(r"\b([CGX]PU)Context\b")
_MACRO_CALL = re.compile(r"^[ \t]*([A-Z][A-Z0-9_]+)(?=\s*\()", re.MULTILINE)


@dataclass(frozen=True)
class Routine:
    """A function, or a class that stands for one. Where a macro writes it, its place is that macro's call."""

    name: str
    file: SourceFile
    offset: int  # of its name
    head: str
    body: str  # without comments and the insides of literals
    is_functor: bool = False
    is_template: bool = False

    @property
    def line(self) -> int:
        return self.file.line_of(self.offset)


class Routines:
    def __init__(self, sources: SourceTree, device: str) -> None:
        """`device` is a backend's name, such as CPU."""
        self._sources, self._device = sources, device
        self._seen_from: dict[tuple[str, SourceFile], list[Routine]] = {}

    def in_file(self, name: str, file: SourceFile) -> list[Routine]:
        """Its overloads and specialisations there, in order."""
        if name not in file.written:
            return []
        found = (_routine(name, each, file) for each in file.declarations if _defines(each, name, file))
        return [each for each in found if {*_CONTEXT.findall(each.head)} <= {self._device}]

    def seen_from(self, name: str, user: SourceFile) -> list[Routine]:
        """The definitions that a use in `user` means. There are none where several files could be meant."""
        if (name, user) not in self._seen_from:
            self._seen_from[name, user] = self._search(name, user)
        return self._seen_from[name, user]

    def _search(self, name: str, user: SourceFile) -> list[Routine]:
        visible = [user, *(file for file in self._sources.reached(user) if self._fits(file, user))]
        if found := next(filter(None, (self.in_file(name, file) for file in visible)), None):
            return found
        if found := list(self._made_by_macro(name, visible)):
            return found
        others = (file for file in self._sources.files.values() if name in file.written)
        by_file = [found for file in others if self._fits(file, user) and (found := self.in_file(name, file))]
        own_paths = _DEVICE_PATHS.get(self._device)
        on_device = [found for found in by_file if own_paths and own_paths.search(found[0].file.name)]
        return next((each[0] for each in (on_device, by_file) if len(each) == 1), [])

    def _fits(self, file: SourceFile, user: SourceFile) -> bool:
        foreign = (paths for device, paths in _DEVICE_PATHS.items() if device != self._device)
        families = {*_FAMILY.findall(file.name)} - {*_FAMILY.findall(user.name)}
        return not families and not any(paths.search(file.name) for paths in foreign)

    def _made_by_macro(self, name: str, visible: list[SourceFile]) -> Iterator[Routine]:
        """As in `DEFINE_KERNEL(Sin, SinFunctor)`, where an argument is a part of the name."""
        for file in visible:
            if "/kernels/" not in file.name and file is not visible[0]:
                continue
            for call in _MACRO_CALL.finditer(file.bare):
                text = file.bare[call.start(1) : call_end(file.bare, call.end())]
                if call[1].startswith(("PD_", "PADDLE_")) or not any(
                    len(word) > 1 and word in name for word in WORD.findall(text)
                ):
                    continue
                try:
                    code = mask(expand(flattened(text), partial(_macro, visible, call[1])))
                except UnreadableError:
                    continue
                for each in Outline(file.path, code).declarations:
                    if each.name == name and each.body:
                        head, body = code[each.start : each.body], code[each.body : each.end]
                        yield Routine(name, file, call.start(1), head, body)


def routine_at(file: SourceFile, offset: int) -> Routine | None:
    """The function whose body holds an offset."""
    around = [each for each in file.declarations if each.body and each.start <= offset < each.end]
    return _routine(around[0].owner or around[0].name, around[0], file) if around else None


def _macro(files: Iterable[SourceFile], called: str, name: str) -> Macro | None:
    """Only the called macro and those of its kind are expanded, so that the body stays as it is written."""
    if name.partition("_")[0] != called.partition("_")[0]:
        return None
    found = (each.macro for file in files if name in file.written for each in file.definitions(name))
    return next(filter(None, found), None)


def _defines(declaration: Declaration, name: str, file: SourceFile) -> bool:
    if declaration.kind == "record":
        return declaration.name == name and any(
            each.parent is declaration and each.body and each.name != name for each in file.declarations
        )
    # A functor's method may be defined outside its class.
    return (
        bool(declaration.body) and not declaration.parent and (declaration.owner or declaration.name) == name
    )


def _routine(name: str, declaration: Declaration, file: SourceFile) -> Routine:
    code, start = declaration.code, declaration.start
    body = declaration.body or code.find("{", start)
    head = code[start:body]
    offset = start + next(occurrences(head, name), 0)
    is_functor = declaration.kind == "record" or bool(declaration.owner)
    return Routine(
        name, file, offset, head, code[body : declaration.end], is_functor, bool(declaration.template)
    )
