"""The operators that automatic mixed precision (AMP) hands low-precision tensors."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from opvet.registry.ops import Op, read_renames
from opvet.registry.pylists import read_lists
from opvet.registry.tree import TreeRegistry
from opvet.source.file import SourceFile
from opvet.source.lexer import arguments

LOW_PRECISION = ("float16", "bfloat16")
# Newest first.
AMP_LIST_FILES = (
    "python/paddle/amp/amp_lists.py",
    "python/paddle/amp/auto_cast.py",
    "python/paddle/fluid/dygraph/amp/auto_cast.py",
)
_WHITE_LISTS = {"float16": ("FP16_WHITE_LIST", "WHITE_LIST"), "bfloat16": ("BF16_WHITE_LIST",)}
_INFERER = re.compile(r"\bDECLARE_INPLACE_OP_INFERER\s*\(\s*(\w+)")
_OPERATOR = re.compile(r"\bREGISTER_(?:OPERATOR|OP_WITHOUT_GRADIENT|ACTIVATION_OP)\s*\(")
_BASE_NAME = re.compile(r"\bPD_REGISTER_BASE_KERNEL_NAME\s*\(\s*(\w+)\s*,\s*(\w+)")
_MAPPING = re.compile(r"\bPD_REGISTER_ARG_MAPPING_FN\s*\(\s*(\w+)\s*,[\s\w:]*?(\w+)\s*\)")
_SIGNATURE = re.compile(r'\bKernelSignature\s*\w*\s*\(\s*"(\w+)"')


class Demand(NamedTuple):
    """Why AMP hands a kernel these dtypes, and where that is written."""

    kernel: str
    op: str
    dtypes: tuple[str, ...]
    in_place: bool  # otherwise white-listed
    path: Path
    line: int


def demands(registry: TreeRegistry) -> Iterator[Demand]:
    """In-place operators first, then those on the white lists."""
    kernels_of = _OperatorKernels(registry)
    for op in registry.ops:
        if _overwrites_its_input(op):
            yield Demand(op.kernels[0], op.name, LOW_PRECISION, True, op.path, op.line)
    described = {op.name.rstrip("_") for op in registry.ops if op.in_place}
    for file, offset, name in _inferred_in_place(registry):
        path = Path(registry.sources.path(file.name))
        for kernel in kernels_of(name) if name not in described else ():
            yield Demand(kernel, name, LOW_PRECISION, True, path, file.line_of(offset))
    for dtype, path, name, line in _white_listed(registry.sources.root):
        for kernel in kernels_of(name):
            yield Demand(kernel, name, (dtype,), False, path, line)


def _overwrites_its_input(op: Op) -> bool:
    """Whether the tensor that selects the kernel is written in place, in a layer that AMP reaches."""
    if op.is_backward or op.is_sparse or not op.kernels or not op.in_place:
        return False
    # `adam_` and its like update float32 state, outside any `auto_cast` block.
    is_optimizer = "learning_rate" in op.inputs or "param" in op.inputs or "found_infinite" in op.inputs
    # Process groups, not layers, call a collective that has no gradient.
    is_plumbing = op.is_communication and not op.backward
    key = op.key_input if op.key_input in op.inputs else (op.inputs or op.in_place)[0]
    return key in op.in_place and not (is_optimizer or is_plumbing)


def _inferred_in_place(registry: TreeRegistry) -> Iterator[tuple[SourceFile, int, str]]:
    files = list(registry.sources.files.values())
    declaring = [file for file in files if "DECLARE_INPLACE_OP_INFERER" in file.written]
    inferers = {name for file in declaring for name in _INFERER.findall(file.bare)}
    for file in files:
        if "REGISTER_OP" not in file.written or not any(name in file.written for name in inferers):
            continue
        for call in _OPERATOR.finditer(file.bare):
            if parsed := arguments(file.bare, call.end() - 1):
                name, *others = re.findall(r"\w+", file.bare[call.end() : parsed[1]]) or [""]
                if inferers.intersection(others) and "_grad" not in name:
                    yield file, call.start(), name


def _white_listed(root: Path) -> Iterator[tuple[str, Path, str, int]]:
    for path in (root / name for name in AMP_LIST_FILES):
        lists = read_lists(path) if path.is_file() else {}
        for dtype, names in _WHITE_LISTS.items():
            for name, line in next((lists[name] for name in names if name in lists), {}).items():
                yield dtype, path, name, line
        if "WHITE_LIST" in lists:
            return


class _OperatorKernels:
    """The dense kernels of an operator, which AMP's lists and the inferers call by its older name."""

    def __init__(self, registry: TreeRegistry) -> None:
        self._renames = read_renames(registry.yaml)
        self._described = {op.name: op for op in registry.ops if op.kernels and not op.is_sparse}
        self._mapped: dict[str, list[str]] = defaultdict(list)
        for file in registry.sources.files.values():
            if "PD_REGISTER_ARG_MAPPING_FN" in file.written or "PD_REGISTER_BASE_KERNEL_NAME" in file.written:
                self._read_signatures(file)

    def __call__(self, name: str) -> list[str]:
        new = self._renames.get(name, name)
        found = self._described[new].kernels[:1] if new in self._described else self._mapped.get(name, [new])
        return [kernel for kernel in dict.fromkeys(found) if not kernel.endswith(("_sr", "_array"))]

    def _read_signatures(self, file: SourceFile) -> None:
        self._renames.update(_BASE_NAME.findall(file.bare))
        for name, function in _MAPPING.findall(file.bare):
            if body := re.search(rf"\b{function}\s*\(.*?^\}}", file.written, re.DOTALL | re.MULTILINE):
                self._mapped[name] += _SIGNATURE.findall(body[0])
