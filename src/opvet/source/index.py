"""What names mean in one file: its own declarations, then those of what it includes."""

from collections import defaultdict

from opvet.source.branches import is_foreign
from opvet.source.declarations import Declaration
from opvet.source.file import SourceFile
from opvet.source.macros import Macro
from opvet.source.tree import SourceTree

# What Paddle's and ATen's loop macros mean, for a file that is audited without their headers.
_LOOP = (
    "int64_t __index__ = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x; "
    "for (type i = __index__; __index__ < (n); __index__ += int64_t(blockDim.x) * gridDim.x, i = __index__)"
)
_FALLBACK_MACROS = {
    macro.name: macro
    for macro in (
        Macro("CUDA_KERNEL_LOOP_TYPE", ("i", "n", "type"), False, _LOOP),
        Macro("CUDA_KERNEL_LOOP", ("i", "n"), False, "CUDA_KERNEL_LOOP_TYPE(i, n, int)"),
    )
}


class DeclarationIndex:
    """The declarations and macros of the files read so far. Each header is outlined once."""

    def __init__(self, tree: SourceTree) -> None:
        self.tree = tree
        self.declarations: dict[str, dict[str, list[Declaration]]] = defaultdict(dict)  # by name and path
        self.macros: dict[str, list[Macro]] = defaultdict(list, {name: [] for name in _FALLBACK_MACROS})
        self._paths: set[str] = set()

    def add(self, path: str) -> frozenset[str]:
        """Index a file and what it includes, and give their paths. Raises UnreadableSource."""
        visible = self.tree.closure(path)
        for file in map(self.tree.file, visible - self._paths):
            self._paths.add(file.path)
            for declaration in file.declarations:
                self.declarations[declaration.name].setdefault(file.path, []).append(declaration)
            for macro in file.macros:
                self.macros[macro.name].append(macro)
        return visible

    def remove(self, path: str) -> None:
        file = self.tree.file(path)
        for name in {declaration.name for declaration in file.declarations}:
            del self.declarations[name][path]
        for name in {macro.name for macro in file.macros}:
            self.macros[name] = [macro for macro in self.macros[name] if macro.path != path]
        self._paths.remove(path)
        self.tree.forget(path)


class VisibleNames:
    """The part of an index that one file can see."""

    def __init__(self, index: DeclarationIndex, path: str) -> None:
        self.index = index
        self.visible = index.add(path)
        self.file: SourceFile = index.tree.file(path)
        self._found: dict[str, list[Declaration]] = {}
        self._aliases: dict[str, list[Declaration]] = {}
        self._has_record: dict[str, bool] = {}
        self._members: dict[tuple[str, str], list[Declaration]] = {}
        self._macros: dict[str, Macro | None] = {}

    def lookup(self, name: str) -> list[Declaration]:
        """Every visible declaration of an unqualified name, this file's first."""
        if (found := self._found.get(name)) is None:
            files = self.index.declarations.get(name)
            found = []
            if files and (paths := self.visible.intersection(files)):
                found += files.get(self.file.path, ())
                for path in sorted(paths - {self.file.path}):
                    found += files[path]
            self._found[name] = found
        return found

    def aliases(self, name: str) -> list[Declaration]:
        if (found := self._aliases.get(name)) is None:
            found = self._aliases[name] = [each for each in self.lookup(name) if each.kind == "alias"]
        return found

    def has_record(self, name: str) -> bool:
        if (found := self._has_record.get(name)) is None:
            found = self._has_record[name] = any(each.kind == "record" for each in self.lookup(name))
        return found

    def members(self, record: str, name: str, depth: int = 0) -> list[Declaration]:
        """A record's members of that name, or else those that it inherits."""
        if (record, name) not in self._members:
            self._members[record, name] = [d for d in self.lookup(name) if d.owner == record]
        found = self._members[record, name]
        if found or depth > 3 or not self.lookup(name):
            return found
        bases = dict.fromkeys(base for d in self.lookup(record) for base in d.bases if base != record)
        return [member for base in bases for member in self.members(base, name, depth + 1)]

    def macro(self, name: str) -> Macro | None:
        """Of several definitions, this file's, and then one for CUDA."""
        if name not in self.index.macros:
            return None
        if name not in self._macros:
            found = [macro for macro in self.index.macros[name] if macro.path in self.visible]
            self._macros[name] = min(found, key=self._preference, default=_FALLBACK_MACROS.get(name))
        return self._macros[name]

    def _preference(self, macro: Macro) -> tuple[bool, bool, str, int]:
        branches = self.index.tree.file(macro.path).branches_at(macro.start - 1)
        foreign = any(is_foreign(branch.test) for branch in branches) or any(
            word in macro.path.rpartition("/")[2] for word in ("rocm", "hip", "xpu")
        )
        return macro.path != self.file.path, foreign, macro.path, macro.start
