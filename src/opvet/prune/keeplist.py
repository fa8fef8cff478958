"""The keep-list: the kernels that `opvet trace` found, or that a person typed, for `opvet prune --keep`."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opvet.errors import OpvetError
from opvet.files import decode_text
from opvet.registry.dtypes import checked

FORMAT_VERSION = 1
MAX_BYTES = 16 * 2**20

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SEPARATORS = re.compile(r"[\s,;\"'\uff0c\uff1b\u3001]+")  # with the Chinese comma and semicolon
_CONTROL = re.compile(r"[\x00-\x08]")
_COMMENT = re.compile(r"#.*|//.*")
_LEAD_IN = re.compile(r"^\s*(?:[-*]\s+|[\"']?(?:-D)?KERNEL_LIST(?::STRING)?=)")


@dataclass(frozen=True)
class KeptKernel:
    """A kernel to keep. A backend or layout of None, or no dtypes, means every one."""

    name: str
    backend: str | None = None
    layout: str | None = None
    dtypes: tuple[str, ...] = ()
    reason: str = field(default="", compare=False)

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "backend": self.backend,
            "layout": self.layout,
            "dtypes": list(self.dtypes),
            "reason": self.reason,
        }


@dataclass(frozen=True)
class KeepList:
    """Kernels to keep, and the Paddle version that they were traced on, if they were."""

    kernels: tuple[KeptKernel, ...]
    paddle: str | None = None

    @property
    def names(self) -> frozenset[str]:
        return frozenset(kernel.name for kernel in self.kernels)

    def to_json(self) -> dict[str, Any]:
        return {
            "version": FORMAT_VERSION,
            "paddle": self.paddle,
            "kernels": [kernel.to_json() for kernel in self.kernels],
        }


def dtypes_of(kernel: KeptKernel) -> frozenset[str]:
    """As Python spells them. A list is kept as it was typed, so a wrong name matters only once it is used."""
    try:
        return checked(kernel.dtypes)
    except OpvetError as error:
        raise OpvetError(f"the keep-list, at {kernel.name}: {error}") from None


def read_keep_list(path: str | os.PathLike[str]) -> KeepList:
    """Read trace's JSON, or names separated by new lines, spaces, commas or semicolons."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise OpvetError(f"cannot read the keep-list {path}: {error.strerror}") from error
    if len(content) > MAX_BYTES:
        raise OpvetError(f"{path} is over {MAX_BYTES // 2**20} MiB, so it is not a keep-list")
    return parse_keep_list(content, str(path))


def parse_keep_list(content: bytes, origin: str = "the keep-list") -> KeepList:
    """Parse either form. `origin` names the input in errors."""
    text = decode_text(content)
    if _CONTROL.search(text):
        raise OpvetError(f"{origin} is not text; a keep-list is trace's JSON or a list of kernel names")
    if text.lstrip().startswith(("{", "[")):
        keep_list = _from_json(text, origin)
    else:
        keep_list = KeepList(_unique(_from_names(text, origin)))
    if not keep_list.kernels:
        raise OpvetError(f"{origin} names no kernel")
    return keep_list


def _unique(kernels: Iterable[KeptKernel]) -> tuple[KeptKernel, ...]:
    return tuple(dict.fromkeys(kernels))


def _from_names(text: str, origin: str) -> Iterator[KeptKernel]:
    for number, line in enumerate(text.split("\n"), 1):
        for word in filter(None, _SEPARATORS.split(_LEAD_IN.sub("", _COMMENT.sub("", line)))):
            yield KeptKernel(_kernel_name(word, f"{origin}, line {number}"))


def _kernel_name(word: object, place: str) -> str:
    if not isinstance(word, str) or not _NAME.fullmatch(word):
        raise OpvetError(f"{place}: {word!r:.60} is not a kernel name, such as conv2d or matmul")
    return word


def _from_json(text: str, origin: str) -> KeepList:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise OpvetError(f"{origin} is not valid JSON: {error}") from error
    if isinstance(data, list):
        data = {"version": FORMAT_VERSION, "kernels": data}
    version, entries, paddle = data.get("version"), data.get("kernels"), data.get("paddle")
    if type(version) is int and version > FORMAT_VERSION:
        raise OpvetError(
            f"{origin} has format version {version}, and this opvet reads up to {FORMAT_VERSION}; "
            "upgrade opvet"
        )
    if version != FORMAT_VERSION or not isinstance(entries, list):
        raise OpvetError(f'{origin} is not a keep-list: it needs "version": 1 and a "kernels" list')
    kernels = (_from_entry(entry, f"{origin}, kernel {number}") for number, entry in enumerate(entries, 1))
    return KeepList(_unique(kernels), paddle if isinstance(paddle, str) else None)


def _from_entry(entry: object, place: str) -> KeptKernel:
    if not isinstance(entry, dict):
        return KeptKernel(_kernel_name(entry, place))
    name = _kernel_name(entry.get("name"), place)
    for key in ("backend", "layout", "reason"):
        if not isinstance(entry.get(key), str | None):
            raise OpvetError(f'{place} ({name}): "{key}" must be a string')
    dtypes = entry.get("dtypes") or []
    if not isinstance(dtypes, list) or not all(isinstance(dtype, str) for dtype in dtypes):
        raise OpvetError(f'{place} ({name}): "dtypes" must be a list of names, such as ["float32"]')
    backend, layout = entry.get("backend") or None, entry.get("layout") or None
    return KeptKernel(name, backend, layout, tuple(dtypes), entry.get("reason") or "")
