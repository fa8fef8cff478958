"""Operators as the ops YAML describes them: their kernels, shape inference, gradients and in-place forms."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opvet.errors import OpvetError
from opvet.files import read_text
from opvet.registry.folders import files_under

# Newest first. A tree of 2023 has two of these.
YAML_FOLDERS = (
    "paddle/phi/ops/yaml",
    "paddle/phi/api/yaml",
    "paddle/fluid/pir/dialect/operator/ir",
    "paddle/fluid/ir/dialect",
    "python/paddle/utils/code_gen",
)
_NOT_OPS = re.compile(r"compat|version|exclude|extra|operants|parsed")
_OPS_FILE = re.compile(r"(\w*(ops|api|backward)|op_compat)\.yaml")
_ENTRY = re.compile(r"^- *(?:backward_)?(?:op|api) *: *(\w+)", re.MULTILINE)
_ENTRY_START = re.compile(r"^(?=- *\w+ *:)", re.MULTILINE)
_FUNCTIONS = re.compile(r"\bfunc *:([^:]*)")  # up to the next key
_TENSOR = re.compile(r"\bTensor(?:\[\])?\s+(\w+)")
_OUTPUT = re.compile(r"\bTensor(?:\[\])?\s*(?:\(\s*(\w+))?")
_RENAMED = re.compile(r"^- *(?:op|api) *: *(\w+) *\((\w+)\)", re.MULTILINE)


@dataclass(frozen=True)
class Op:
    name: str
    is_backward: bool
    kernels: tuple[str, ...]
    backward: str  # the op that computes this one's gradient, or ""
    inputs: tuple[str, ...]  # the tensors
    is_communication: bool
    key_input: str  # the argument whose dtype selects the kernel, or "" when any tensor's may
    in_place: tuple[str, ...]  # the inputs that an output overwrites
    path: Path
    line: int
    outputs: tuple[str, ...] = ()
    kernel_inputs: tuple[str, ...] = ()  # the tensors that the kernel is passed, in its order
    infer_function: str = ""  # works out the outputs' shapes, and may refuse the inputs
    infer_inputs: tuple[str, ...] = ()
    forward: str = ""  # the op that a backward op undoes
    forward_tensors: tuple[str, ...] = ()  # that op's inputs and outputs, as this one names them
    intermediates: tuple[str, ...] = ()  # the outputs that only the backward op reads
    in_place_outputs: tuple[str, ...] = ()

    @property
    def is_sparse(self) -> bool:
        return self.path.name.startswith(("sparse", "strings"))


def yaml_files(root: Path) -> list[Path]:
    """The ops YAML of a Paddle tree or, under any other folder, the files that look like it."""
    folders = [root / folder for folder in YAML_FOLDERS]
    found = [path for folder in folders for path in sorted(folder.rglob("*.yaml"))]
    return found or only_ops(map(Path, files_under(root, lambda name: name.endswith(".yaml"))))


def only_ops(paths: Iterable[Path]) -> list[Path]:
    """Those that are named as Paddle names its ops YAML, and describe an operator."""
    return sorted(
        {path for path in paths if _OPS_FILE.fullmatch(path.name) and _ENTRY.search(read_text(path))}
    )


def read_ops(files: list[Path]) -> list[Op]:
    return [op for path in files if not _NOT_OPS.search(path.name) for op in _parse(path, read_text(path))]


class LazyOps:
    """Finds single ops, and parses only the entries that it needs. One that is not valid YAML is left out."""

    def __init__(self, files: list[Path]) -> None:
        self._entries: dict[str, list[tuple[Path, str, int]]] = defaultdict(list)
        self._found: dict[str, list[Op]] = {}
        for path in (path for path in files if not _NOT_OPS.search(path.name)):
            line = 1
            for entry in _ENTRY_START.split(read_text(path)):
                for name in {*_ENTRY.findall(entry), *_names(" ".join(_FUNCTIONS.findall(entry)))}:
                    self._entries[name].append((path, entry, line))
                line += entry.count("\n")

    def named(self, name: str) -> list[Op]:
        return [op for op in self._mentioning(name) if op.name == name]

    def with_kernel(self, kernel: str) -> list[Op]:
        return [op for op in self._mentioning(kernel) if kernel in op.kernels]

    def _mentioning(self, name: str) -> list[Op]:
        if name not in self._found:
            self._found[name] = []
            for entry in self._entries.get(name, ()):
                with suppress(OpvetError):
                    self._found[name] += _parse(*entry)
        return self._found[name]


def read_renames(files: list[Path]) -> dict[str, str]:
    """Maps an operator's name in older programs, such as `matmul_v2`, to its name in the YAML."""
    texts = [read_text(path) for path in files if "compat" in path.name]
    return {old: new for text in texts for new, old in _RENAMED.findall(text)}


def _parse(path: Path, text: str, first_line: int = 1) -> Iterator[Op]:
    import yaml  # slow to import, and most audits never get here

    try:
        # These loaders build only strings, lists and dicts.
        entries = yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except yaml.YAMLError as error:
        raise OpvetError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    lines = {match[1]: text.count("\n", 0, match.start()) + first_line for match in _ENTRY.finditer(text)}
    for entry in entries if isinstance(entries, list) else ():
        if isinstance(entry, dict):
            backward = entry.get("backward_op") or entry.get("backward_api")
            if name := str(backward or entry.get("op") or entry.get("api") or ""):
                yield _op(name, bool(backward), entry, path, lines.get(name, first_line))


def _op(name: str, is_backward: bool, entry: dict[str, Any], path: Path, line: int) -> Op:
    kernel, inference = _section(entry, "kernel"), _section(entry, "infer_meta")
    inputs = tuple(_TENSOR.findall(str(entry.get("args", ""))))
    forward_call, _, forward_outputs = str(entry.get("forward", "")).partition("->")
    return Op(
        name=name,
        is_backward=is_backward,
        kernels=tuple(re.findall(r"\w+", re.sub(r"\{[^}]*\}", " ", str(kernel.get("func", ""))))),
        backward=str(entry.get("backward", "")),
        inputs=inputs,
        is_communication=bool(re.search(r"\b(ring_id|endpoints)\b", str(entry.get("args", "")))),
        key_input=str(kernel.get("data_type", "")),
        in_place=tuple(re.findall(r"(\w+)\s*->", str(entry.get("inplace", "")))),
        path=path,
        line=line,
        outputs=_outputs(str(entry.get("output", ""))),
        kernel_inputs=tuple(name for name in _names(kernel.get("param", inputs)) if name in inputs),
        infer_function=str(inference.get("func", "")),
        infer_inputs=tuple(name for name in _names(inference.get("param", inputs)) if name in inputs),
        forward=forward_call.partition("(")[0].strip(),
        forward_tensors=(*_TENSOR.findall(forward_call), *_outputs(forward_outputs)),
        intermediates=_names(entry.get("intermediate", "")),
        in_place_outputs=tuple(re.findall(r"->\s*(\w+)", str(entry.get("inplace", "")))),
    )


def _section(entry: dict[str, Any], key: str) -> dict[str, Any]:
    section = entry.get(key)
    return section if isinstance(section, dict) else {}


def _outputs(listed: str) -> tuple[str, ...]:
    """A lone `Tensor` is called `out`."""
    return tuple(name or "out" for name in _OUTPUT.findall(listed))


def _names(listed: object) -> tuple[str, ...]:
    """From a YAML list, or a string with commas."""
    return tuple(re.findall(r"\w+", str(listed)))
