"""sizes.toml, with a project's additions, ready for quick questions."""

import fnmatch
import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import PurePath

from opvet.audit.config import shipped_sizes
from opvet.audit.int32.bounds import AxisKind

_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_ROLES = {"tile": "small", "small": "small", "count": "count", "dimension": "dimension"}
_AXIS_KINDS = {axis_kind.name.lower().replace("_", "-"): axis_kind for axis_kind in AxisKind}
SIZE_LISTS, _AXIS_LISTS = frozenset(_ROLES), frozenset(_AXIS_KINDS)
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
            (key.removesuffix("-names"), _any_of(globs))
            for table in (added, shipped)
            for key in shipped
            if key.endswith("-names") and (globs := table.get(key))
        ]
        self.first_meaning = cache(self._first_meaning)
        self.role = cache(self._role)
        self.axis_kind = cache(self._axis_kind)
        self.calls = cache(self._calls)

    def _first_meaning(self, name: str, among: frozenset[str]) -> str:
        """The first of some lists of names, such as `small` and `count`, that has a name."""
        spelled = _snake(name)
        for word in dict.fromkeys([spelled, spelled.rstrip("_0123456789") or spelled]):
            for key, pattern in self._patterns:
                if key in among and pattern.match(word):
                    return key
        return ""

    def _role(self, name: str) -> str:
        """`small`, `count`, `dimension`, or nothing."""
        return _ROLES.get(self.first_meaning(name, SIZE_LISTS), "")

    def _axis_kind(self, name: str) -> AxisKind | None:
        """What kind of axis a size or an index is named for."""
        return _AXIS_KINDS.get(self.first_meaning(name, _AXIS_LISTS))

    def _calls(self, spelled: str, meaning: str) -> bool:
        """Whether a list has the last word of something like `params.page_table[]`."""
        last = _LAST_WORD.search(spelled)
        return bool(last and self._first_meaning(last[1], frozenset({meaning})))

    def is_test_file(self, path: str) -> bool:
        return bool(self.first_meaning(PurePath(path).name.partition(".")[0], frozenset({"test-file"})))


def _any_of(globs: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(fnmatch.translate(_snake(glob)) for glob in globs))


def _snake(name: str) -> str:
    return _HUMP.sub("_", name).lower()


@cache
def vocabulary(added: tuple[tuple[str, tuple[str, ...]], ...]) -> Vocabulary:
    return Vocabulary(dict(added))
