"""Where a tree has each part of an operator: kernel, shape inference, composite rule and binding."""

import re
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from opvet.files import read_text
from opvet.registry.composite import BACKWARD_RULE_FILES, FORWARD_RULE_FILES
from opvet.registry.folders import read_sources
from opvet.registry.model import on_backend
from opvet.registry.ops import LazyOps, Op, yaml_files
from opvet.registry.reader import Registration
from opvet.registry.routines import Routine, Routines, routine_at
from opvet.registry.tree import TreeRegistry
from opvet.source.file import SourceFile

_FOLDERS = ("paddle/phi", "paddle/fluid/primitive", "paddle/fluid/pybind")
_TENSOR_METHODS = "paddle/fluid/pybind/eager_method.cc"
_ZERO_FILLED = "paddle/fluid/eager/auto_code_generator/generator/codegen_utils.py"
_ZERO_FILLED_NAME = "ops_to_fill_zero_for_empty_grads"
_NOT_DENSE = re.compile(r"/(sparse|selected_rows|strings)/")
_STRINGS = re.compile(r'(?:" *"\s*)+')  # in code whose literals are blank
_PLACEHOLDER = re.compile(r"%[-\d.]*l*[a-z]|\\.")
_SHORTEST_QUOTE = 20  # characters of a message that tell it from others


class Spot(NamedTuple):
    """A line of the tree."""

    path: Path
    line: int
    label: str
    source: str


def spot_of(routine: Routine) -> Spot:
    return _spot(routine.file, routine.offset, routine.name)


def registration_spot(registration: Registration) -> Spot:
    return _spot(registration.site.file, registration.site.start, f"registration of {registration.name}")


def op_spot(op: Op) -> Spot:
    return Spot(
        op.path, op.line, f"definition of {op.name}", read_text(op.path).split("\n")[op.line - 1].rstrip()
    )


class Atlas:
    """Each part of the tree is read when it is first needed. A look-up gives nothing rather than a guess."""

    def __init__(self, root: Path, device: str) -> None:
        """`device` is a backend's name, such as CPU."""
        self._root, self._device = root, device
        self._sources = read_sources(root, [root / name for name in _FOLDERS if (root / name).is_dir()])
        self.routines = Routines(self._sources, device)

    def registration(self, kernel: str, *, strided: bool = False, dtype: str = "") -> Registration | None:
        """The one that serves dense tensors. oneDNN's serves a `dtype` that the CPU's own kernel lacks."""
        named = [
            each
            for each in self._registry.by_name.get(kernel, ())
            if not _NOT_DENSE.search(each.site.file.name)
        ]

        def on(backend: str) -> list[Registration]:
            return [each for each in named if any(on_backend(own, [backend]) for own, _ in each.backends)]

        own = on(self._device) or on(f"{self._device}DNN")
        views = [each for each in own if each.layout == "STRIDED"]
        plain = [each for each in own if each.layout != "STRIDED"]
        if dtype and self._device == "CPU" and not any(dtype in each.dtypes for each in plain):
            plain = [each for each in on("OneDNN") if dtype in each.dtypes] or plain
        return next(iter([*views, *plain] if strided else plain), None)

    def function(self, registration: Registration) -> Routine | None:
        name = registration.function.partition("<")[0].rpartition("::")[2].strip()
        return next(iter(self.routines.seen_from(name, registration.site.file) if name else ()), None)

    def op(self, name: str) -> Op | None:
        """The dense op of that name, or else the one with that kernel."""
        found = [*self._ops.named(name), *self._ops.with_kernel(name)]
        dense = [op for op in found if not op.is_sparse]
        return min(dense, key=lambda op: op.path.parent.name == "legacy", default=None)

    def inference(self, op: Op) -> Routine | None:
        files = (
            file for name, file in self._sources.files.items() if name.startswith("paddle/phi/infermeta/")
        )
        dense = (file for file in files if op.infer_function and not _NOT_DENSE.search(file.name))
        return next((each for file in dense for each in self.routines.in_file(op.infer_function, file)), None)

    def composite_rule(self, op: str, *, backward: bool) -> Routine | None:
        files, name = (BACKWARD_RULE_FILES, op) if backward else (FORWARD_RULE_FILES, f"{op}_decomp")
        return next(filter(None, (self.defined_in(file, name) for file in files)), None)

    def binding(self, method: str) -> Routine | None:
        """The C++ function that the table of a tensor's methods has for this one."""
        file = self._sources.files.get(_TENSOR_METHODS)
        entry = file and re.search(rf'\{{\s*"{re.escape(method)}"\s*,[^,]*?(\w+)\)*\s*,', file.written)
        return self.defined_in(_TENSOR_METHODS, entry[1]) if entry else None

    def defined_in(self, file_name: str, name: str) -> Routine | None:
        """Of several overloads, the first that is no template, since C++ prefers that."""
        file = self._sources.files.get(file_name)
        found = self.routines.in_file(name, file) if file else []
        return min(found, key=lambda routine: routine.is_template, default=None)

    def raisers(self, file_name: str, message: str) -> list[Spot]:
        """The lines of a file that word an error most like `message`, each with its function's name."""
        file = self._sources.files.get(file_name)
        if file is None:
            return []
        said, scored = "".join(message.split()), []
        for strings in _STRINGS.finditer(file.code):
            parts = re.finditer(r'"( *)"', strings[0])
            text = "".join(
                file.written[strings.start() + p.start(1) : strings.start() + p.end(1)] for p in parts
            )
            pieces = _PLACEHOLDER.split("".join(text.split()))
            quoted = sum(len(piece) for piece in pieces if piece in said)
            if quoted >= max(_SHORTEST_QUOTE, sum(map(len, pieces)) // 2) and (
                routine := routine_at(file, strings.start())
            ):
                scored.append((quoted, _spot(file, strings.start(), routine.name)))
        return [spot for quoted, spot in scored if quoted == max(score for score, _ in scored)]

    def zero_filling(self, backward_op: str) -> Spot | None:
        """The list of backward ops that get zeros for an unused output's gradient, if it lacks this one."""
        path = self._root / _ZERO_FILLED
        text = read_text(path) if path.is_file() else ""
        listed = re.search(rf"^{_ZERO_FILLED_NAME}\b(.*)[^)}}]*", text, re.MULTILINE)
        if not listed or re.search(rf"\b{re.escape(backward_op)}\b", listed[0]):
            return None
        line = text.count("\n", 0, listed.start()) + 1
        return Spot(path, line, _ZERO_FILLED_NAME, (_ZERO_FILLED_NAME + listed[1]).rstrip())

    @cached_property
    def _registry(self) -> TreeRegistry:
        return TreeRegistry(self._sources, [])

    @cached_property
    def _ops(self) -> LazyOps:
        return LazyOps(yaml_files(self._root))


def _spot(file: SourceFile, offset: int, label: str) -> Spot:
    start = file.content.rfind(b"\n", 0, offset) + 1
    text = file.content[start:].partition(b"\n")[0].decode("utf-8-sig", "replace").rstrip()
    return Spot(Path(file.path), file.line_of(offset), label, text)
