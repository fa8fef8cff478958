"""A tree before and after pruning, and the sources of it that a CPU build compiles."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from opvet.prune.plan import FileChange
from opvet.prune.unlisted import UnlistedSources
from opvet.registry.folders import is_set_aside, is_test_path, paddle_root
from opvet.registry.reader import Registration
from opvet.registry.tree import TreeRegistry, is_under
from opvet.source.files import is_source
from opvet.source.lexer import BOM
from opvet.target.loadable import KERNELS
from opvet.target.wheel import CXX_SUFFIXES

_OTHER_BACKENDS = {"GPU", "GPUDNN", "KPS", "XPU", "IPU", "OneDNN", "Custom"}
_OTHER_DEVICE = re.compile(r"(^|/)(gpu|gpudnn|kps|xpu|onednn|mkldnn|cutlass)/|_xpu\.cc$|\.cu\.cc$")


class PrunedTree:
    """`registry` is the tree on disk, in which the changes may or may not have been made."""

    def __init__(
        self, registry: TreeRegistry, unlisted: UnlistedSources, top: Path, changes: Sequence[FileChange]
    ) -> None:
        self.top, self.root = top, registry.sources.root
        self.changes = {registry.sources.relative(str(top / change.name)): change for change in changes}
        pruned = {name: change.after for name, change in self.changes.items()}
        self.after = TreeRegistry(registry.sources.with_contents(pruned), [])
        self.sources = self.after.sources.with_contents(unlisted.contents)
        self._is_paddle = paddle_root(top) is not None

    @cached_property
    def before(self) -> TreeRegistry:
        originals = {name: change.before for name, change in self.changes.items()}
        return TreeRegistry(self.after.sources.with_contents(originals), [])

    @property
    def has_framework(self) -> bool:
        """Whether it is Paddle itself, which must supply every kernel that it calls."""
        return (self.root / "paddle/phi/core/kernel_factory.cc").is_file()

    def is_framework(self, name: str) -> bool:
        return self._is_paddle and not name.startswith(f"{KERNELS}/")

    def is_test(self, name: str) -> bool:
        return self._is_paddle and is_test_path(name)

    def kept_sources(self) -> list[str]:
        """Those that register a kernel, and those beside them that they may call, for any device."""
        return [
            name
            for name, file in sorted(self.sources.files.items())
            if is_source(name)
            and not file.is_header
            and self._is_in_library(name)
            and (name in self.after.by_file or not self.is_framework(name))
            and file.code.removeprefix(BOM).strip()
        ]

    def is_for_cpu(self, name: str) -> bool:
        """Whether a source is one to compile."""
        if not name.lower().endswith(CXX_SUFFIXES) or any(map(is_set_aside, name.split("/"))):
            return False
        registered = self.after.by_file.get(name) or self.before.by_file.get(name)
        if registered and not self._is_paddle:
            return bool(on_cpu(registered))
        return not _OTHER_DEVICE.search(name) and (not registered or bool(on_cpu(registered)))

    def _is_in_library(self, name: str) -> bool:
        is_inside = not Path(name).is_absolute() and is_under(self.sources, name, self.top)
        return is_inside and not self.is_test(name)

    def overlay(self, paths: Iterable[str], *, pruned: bool) -> dict[str, bytes]:
        """The contents of the changed files among these."""
        changes = {path: self.changes.get(self.sources.relative(path)) for path in paths}
        return {path: change.after if pruned else change.before for path, change in changes.items() if change}


def on_cpu(registrations: Iterable[Registration]) -> list[Registration]:
    return [each for each in registrations if {backend for backend, _ in each.backends} - _OTHER_BACKENDS]
