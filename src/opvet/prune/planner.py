"""Decide what stays: the selection, and whatever that cannot be built without."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from opvet.prune import anchors
from opvet.prune.calls import CallGraph, Need
from opvet.prune.selection import TEST_CODE, Choice, KernelSelection
from opvet.prune.unlisted import UnlistedSources
from opvet.registry.contexts import contexts_of
from opvet.registry.declarations import SWITCH_FILE
from opvet.registry.edit import can_rewrite, newline_of, site_edits
from opvet.registry.folders import is_test_path, paddle_root
from opvet.registry.forms import FORMS
from opvet.registry.reader import Registration
from opvet.registry.tree import TreeRegistry, is_under
from opvet.source.file import SourceFile
from opvet.source.kinds import EntityKind
from opvet.source.patch import apply_edits

_EMPTIED = "// Emptied by opvet prune: nothing that is kept needs this file."
_DECLARED = re.compile(r"\bPD_DECLARE_KERNEL\s*\(\s*(\w+)\s*,\s*(\w+)\s*,\s*(\w+)")
_LOOKED_UP = re.compile(r'\b(?:SelectKernel\w*|HasKernel)\s*\(\s*"(\w+)"')


class Planner:
    def __init__(self, registry: TreeRegistry, top: Path, selection: KernelSelection) -> None:
        self.kept: dict[Registration, Choice] = {}
        self.compiled: dict[SourceFile, str] = {}  # the files that stay in the build, and why
        self._registry, self._top, self._selection = registry, top, selection
        self._is_paddle = paddle_root(top) is not None
        self.unlisted = UnlistedSources(registry.sources, top)
        self.tree = registry.sources.with_contents(self.unlisted.contents)
        files = [file for file in self.tree.files.values() if not self.is_test(file)]
        self._graph = CallGraph(registry, self.tree, files)
        self._pending: deque[Registration | SourceFile] = deque()
        self._select()
        self._selected = dict(self.kept)
        self._keep_other_code(files)
        self._settle()

    def is_test(self, file: SourceFile) -> bool:
        return self._is_paddle and is_test_path(file.name)

    def _select(self) -> None:
        for registration in self._registry.registrations:
            if reason := self._untouchable(registration):
                self._keep(registration, reason)
            elif choice := self._selection.choose(self._registry, registration):
                dtypes = choice.dtypes if can_rewrite(registration.site) else None
                self._keep(registration, choice.reason, dtypes)

    def _untouchable(self, registration: Registration) -> str:
        file, sources = registration.site.file, self._registry.sources
        if self.is_test(file):
            return TEST_CODE
        if not is_under(sources, file.name, self._top):
            return "outside the folder that is pruned"
        if Path(sources.path(file.name)).is_symlink():
            return "its file is a link, which opvet does not write through"
        return "in doubt: preprocessor lines run through it" if registration.site.tangled else ""

    def _keep_other_code(self, files: list[SourceFile]) -> None:
        included = {header for file in files for header in self.tree.included(file)}
        for file in files:
            if file.name not in self._registry.by_file or file.is_header or file in included:
                self._compile(file, "other files may include it")
            elif effect := next((e for e in self._graph.entities[file] if e.kind is EntityKind.EFFECT), None):
                self._compile(file, f"line {file.line_of(effect.start)} may act when the library loads")

    def _settle(self) -> None:
        has_cmake = (self._registry.sources.root / SWITCH_FILE).is_file()
        while self._pending:
            while self._pending:
                item = self._pending.popleft()
                if isinstance(item, SourceFile):
                    self._serve_file(item)
                else:
                    self._serve_registration(item)
            for registrations in self._registry.by_file.values() if has_cmake else ():
                if any(each not in self.kept for each in registrations):
                    for each in anchors.irreplaceable(registrations, self.kept):
                        self._keep(each, "CMake declares its file by it, and the rest is under #if")

    def _keep(self, registration: Registration, reason: str, dtypes: tuple[str, ...] | None = None) -> None:
        """Keep a registration, by default with all its dtypes: a caller may use any of them."""
        dtypes = registration.dtypes if dtypes is None else dtypes
        if (earlier := self.kept.get(registration)) is None:
            self.kept[registration] = Choice(reason, dtypes)
            if not self.is_test(registration.site.file):
                self._pending.append(registration)
        elif earlier.dtypes != dtypes:
            self.kept[registration] = Choice(f"{earlier.reason}; every dtype stays, as {reason}", dtypes)

    def _compile(self, file: SourceFile, reason: str) -> None:
        if file not in self.compiled:
            self.compiled[file] = reason
            self._pending.append(file)

    def _serve_registration(self, registration: Registration) -> None:
        self._compile(registration.site.file, "")
        self._meet(self._graph.needs_of_registration(registration), registration.name)
        for other, reason in self._companions(registration):
            if other not in self.kept:
                self._keep(other, reason)

    def _companions(self, registration: Registration) -> Iterator[tuple[Registration, str]]:
        site = registration.site
        for other in self._registry.by_file[site.file.name] if len(site.spans) > 1 else ():
            if other.site.spans[-1] == site.spans[-1]:
                yield other, f"it shares its body with {registration.name} on line {site.line}"
        if FORMS[registration.form].gradient_order:
            for other in self._registry.by_name.get(registration.name.removesuffix("_grad"), ()):
                yield other, f"the custom op {registration.name} cannot be registered without it"

    def _serve_file(self, file: SourceFile) -> None:
        self._meet(self._graph.needs_of_file(file), "")
        for other, reason in self._named_in(file):
            if other not in self.kept:
                self._keep(other, reason)

    def _named_in(self, file: SourceFile) -> Iterator[tuple[Registration, str]]:
        """The kernels that a file reaches by name, and not through their functions."""
        by_name = self._registry.by_name
        for match in _DECLARED.finditer(file.bare) if "PD_DECLARE_KERNEL" in file.written else ():
            for each in by_name.get(match[1], ()):
                if match[2] in dict(each.backends) and match[3] == each.layout:
                    yield each, f"{self._place(file, match.start())} declares it"
        # The framework's own look-ups are left to the trace, which sees whether a model runs them.
        for match in _LOOKED_UP.finditer(file.written) if file.name in self._registry.by_file else ():
            is_code = file.code[match.start()] != " "
            for each in filter(self._selection.has_backend, by_name.get(match[1], ()) if is_code else ()):
                yield each, f"{self._place(file, match.start())} looks it up by name"

    def _meet(self, needs: Iterable[Need], kernel: str) -> None:
        for need in needs:
            if isinstance(need.target, SourceFile):
                if need.target not in self.compiled:
                    self._compile(need.target, self._because(need, kernel))
            elif not self._is_whole(need.target, self.kept) and not self._has_stand_in(need):
                self._keep(need.target, self._because(need, kernel))

    def _because(self, need: Need, kernel: str) -> str:
        file = need.caller.file
        start = need.caller.start
        use = re.compile(rf"\b{need.name}\b").search(file.code, start, start + len(need.caller.text))
        place = self._place(file, use.start() if use else start)
        reason = f"{kernel} uses {need.name} ({place})" if kernel else f"{place} uses {need.name}"
        return reason if need.is_certain else f"in doubt: {reason}, which this kernel may instantiate"

    def _place(self, file: SourceFile, offset: int) -> str:
        return f"{self._registry.sources.shown(file.name)}:{file.line_of(offset)}"

    @staticmethod
    def _is_whole(registration: Registration, kept: dict[Registration, Choice]) -> bool:
        return registration in kept and kept[registration].dtypes == registration.dtypes

    def _has_stand_in(self, need: Need) -> bool:
        """Whether a selected registration instantiates all that the needed one does."""
        needed = need.target
        return (
            need.is_certain
            and isinstance(needed, Registration)
            and any(
                self._is_whole(other, self._selected)
                and other.function == needed.function
                and other.condition in ("", needed.condition)
                and contexts_of(other) >= contexts_of(needed)
                and {*other.dtypes} >= {*needed.dtypes}
                for other in self._registry.by_file[needed.site.file.name]
            )
        )

    def pruned(self, registrations: list[Registration]) -> bytes:
        """The new content of the file that has these registrations."""
        file = registrations[0].site.file
        if file not in self.compiled and not self.is_test(file):
            text = anchors.licence_of(file.written) + _EMPTIED + newline_of(file)
            return anchors.anchored(text, registrations, self.kept).encode("latin-1")
        changes = {
            each: self.kept[each].dtypes if each in self.kept else None
            for each in registrations
            if not self._is_whole(each, self.kept)
        }
        sites = dict.fromkeys(each.site for each in changes)
        edits = [edit for site in sites for edit in site_edits(site, changes, file.name)]
        content = apply_edits(file.content, edits)
        if not edits or file.is_header:
            return content
        return anchors.anchored(content.decode("latin-1"), registrations, self.kept).encode("latin-1")
