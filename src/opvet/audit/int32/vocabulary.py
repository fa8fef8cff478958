"""sizes.toml, with a project's additions, ready for quick questions."""

import fnmatch
import re
from collections.abc import Mapping
from functools import cache
from pathlib import PurePath

from opvet.audit.config import shipped_sizes
from opvet.audit.int32.bounds import AxisKind

_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_ROLES = {"tile": "small", "small": "small", "count": "count", "dimension": "dimension"}
_AXIS_KINDS = {axis_kind.name.lower().replace("_", "-"): axis_kind for axis_kind in AxisKind}
# A wrapper's pointer, as in `scales.data.dptr`, is known by the wrapper's name.
_LAST_WORD = re.compile(r"(\w+)(?:\.(?:data|dptr|ptr))*\W*$")
_ACCESSORS = ("counts", "dimensions", "shapes", "strides", "parts", "offsets", "guards")


class Vocabulary:
    def __init__(self, added: Mapping[str, tuple[str, ...]]) -> None:
        shipped = shipped_sizes()
        lists = {key: [*names, *added.get(key, ())] for key, names in shipped.items()}
        # A project's own meaning for an accessor replaces the one that ships.
        self.accessors = {
            name: key for table in (shipped, added) for key in _ACCESSORS for name in table.get(key, ())
        }
        self.shape_fields = frozenset(lists["shape-fields"])
        self.stride_fields = frozenset(lists["stride-fields"])
        self.shape_types = frozenset(lists["shape-types"])
        self.tensor_types = frozenset(lists["tensor-types"])
        self.checked_types = frozenset(lists["checked-types"])
        self.wide_calls = frozenset(lists["wide-calls"])
        self.block_indices = frozenset(lists["block-indices"])
        self.thread_indices = frozenset(lists["thread-indices"])
        # A project's own word for a name beats any that ships.
        self._patterns = [
            (
                key.removesuffix("-names"),
                re.compile("|".join(fnmatch.translate(_snake(glob)) for glob in globs)),
            )
            for table in (added, shipped)
            for key in shipped
            if key.endswith("-names") and (globs := table.get(key))
        ]
        self._roles: dict[str, str] = {}
        self._axis_kinds: dict[str, AxisKind | None] = {}
        self._meanings: dict[str, tuple[str, ...]] = {}

    def meanings(self, name: str) -> tuple[str, ...]:
        """The lists of names that match, such as `small` and `count`, the deciding one first."""
        if name not in self._meanings:
            spelled = _snake(name)
            plain = spelled.rstrip("_0123456789") or spelled
            found = [
                key
                for word in dict.fromkeys([spelled, plain])
                for key, pattern in self._patterns
                if pattern.match(word)
            ]
            self._meanings[name] = tuple(found)
        return self._meanings[name]

    def role(self, name: str) -> str:
        """`small`, `count`, `dimension`, or nothing."""
        if name not in self._roles:
            self._roles[name] = next((_ROLES[key] for key in self.meanings(name) if key in _ROLES), "")
        return self._roles[name]

    def axis_kind(self, name: str) -> AxisKind | None:
        """What kind of axis a size or an index is named for."""
        if name not in self._axis_kinds:
            self._axis_kinds[name] = next(
                (_AXIS_KINDS[key] for key in self.meanings(name) if key in _AXIS_KINDS), None
            )
        return self._axis_kinds[name]

    def calls(self, spelled: str, meaning: str) -> bool:
        """Whether a list has the last word of something like `params.page_table[]`."""
        last = _LAST_WORD.search(spelled)
        return bool(last and meaning in self.meanings(last[1]))

    def is_test_file(self, path: str) -> bool:
        return "test-file" in self.meanings(PurePath(path).name.partition(".")[0])


def _snake(name: str) -> str:
    return _HUMP.sub("_", name).lower()


@cache
def vocabulary(added: tuple[tuple[str, tuple[str, ...]], ...]) -> Vocabulary:
    return Vocabulary(dict(added))
