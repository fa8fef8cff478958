"""What names mean in one file: its own declarations, then those of what it includes."""

from collections import defaultdict
from functools import cached_property

from opvet.source.files import HEADER_SUFFIXES
from opvet.source.function import Fragment, Function, MacroBody
from opvet.source.lower import Lowering
from opvet.source.mask import Macro, mask
from opvet.source.outline import Declaration, SourceFile
from opvet.source.syntax import Node
from opvet.source.tree import SourceTree

# What Paddle's and ATen's loop macros mean, for a file that is audited without their headers.
_LOOP = """
    int64_t __index__ = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
    for (type i = __index__; __index__ < (n); __index__ += int64_t(blockDim.x) * gridDim.x, i = __index__)
"""
_FALLBACKS = f"""
#define CUDA_KERNEL_LOOP_TYPE(i, n, type) {" ".join(_LOOP.split())}
#define CUDA_KERNEL_LOOP(i, n) CUDA_KERNEL_LOOP_TYPE(i, n, int)
"""
_FALLBACK_MACROS = {macro.name: macro for macro in mask(_FALLBACKS.encode()).macros}


class Index:
    """The declarations and macros of the files read so far. Each header is outlined once."""

    def __init__(self, tree: SourceTree) -> None:
        self.tree = tree
        self.declarations: dict[str, dict[str, list[Declaration]]] = defaultdict(dict)  # by name and path
        self.macros: dict[str, list[Macro]] = defaultdict(list, {name: [] for name in _FALLBACK_MACROS})
        self._files: dict[str, SourceFile] = {}
        self._scopes: dict[str, Scope] = {}

    def scope(self, path: str) -> "Scope":
        """Raises UnreadableSource."""
        if path not in self._scopes:
            visible = self.tree.closure(path)
            for name in visible.difference(self._files):
                self._add(SourceFile(name, self.tree.content(name)))
            self._scopes[path] = Scope(self, self._files[path], visible)
        return self._scopes[path]

    def file(self, path: str) -> SourceFile:
        """A file that some scope can see."""
        return self._files[path]

    def forget(self, path: str) -> None:
        """Free a file that no other includes."""
        file = self._files.pop(path)
        for name in {declaration.name for declaration in file.declarations}:
            del self.declarations[name][path]
        for name in {macro.name for macro in file.macros}:
            self.macros[name] = [macro for macro in self.macros[name] if macro.path != path]
        self._scopes.pop(path).release()

    def _add(self, file: SourceFile) -> None:
        self._files[file.path] = file
        for declaration in file.declarations:
            self.declarations[declaration.name].setdefault(file.path, []).append(declaration)
        for macro in file.macros:
            self.macros[macro.name].append(macro)


class Variable(Fragment):
    """A field, a variable outside any function, or an alias."""

    @cached_property
    def node(self) -> Node | None:
        """Its `decl` or `alias`."""
        try:
            found = Lowering(self.expanded.text + ";").declarations()
        except RecursionError:
            return None
        return next((node for node in found if node.text == self.name and node.type), None)


class Scope:
    """One file, and everything that it includes."""

    def __init__(self, index: Index, file: SourceFile, visible: frozenset[str]) -> None:
        self.index = index
        self.file = file
        self.visible = visible
        self._found: dict[str, list[Declaration]] = {}
        self._members: dict[tuple[str, str], list[Declaration]] = {}
        self._functions: dict[Declaration, Function] = {}
        self._variables: dict[Declaration, Variable] = {}

    @cached_property
    def functions(self) -> list[Function]:
        """The functions that this file defines, in source order."""
        return [self.function(declaration) for declaration in self.file.declarations if declaration.body]

    @cached_property
    def kernel_macros(self) -> list[Function]:
        """This header's macros that are statements about block indices, each as a function with no caller."""
        found: list[Function] = []
        for macro in self.file.macros if self.file.path.endswith(HEADER_SUFFIXES) else ():
            if ";" in macro.body and "lockIdx" in macro.body and "__global__" not in macro.body:
                found.append(MacroBody(macro, self))
        return found

    def release(self) -> None:
        """Drop the syntax trees at once. Left to the cycle collector, they would all be traversed first."""
        for function in self._functions.values():
            vars(function).clear()
        self.file.declarations.clear()
        vars(self).clear()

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

    def macro(self, name: str) -> Macro | None:
        if name not in self.index.macros:
            return None
        found = [macro for macro in self.index.macros[name] if macro.path in self.visible]
        return min(found, key=self._preference, default=_FALLBACK_MACROS.get(name))

    def _preference(self, macro: Macro) -> tuple[bool, bool, str, int]:
        foreign = macro.foreign or any(
            word in macro.path.rpartition("/")[2] for word in ("rocm", "hip", "xpu")
        )
        return macro.path != self.file.path, foreign, macro.path, macro.start

    def function(self, declaration: Declaration) -> Function:
        home = self._home(declaration)
        if declaration not in home._functions:
            home._functions[declaration] = Function(declaration, home)
        return home._functions[declaration]

    def variable(self, declaration: Declaration) -> Variable:
        home = self._home(declaration)
        if declaration not in home._variables:
            home._variables[declaration] = Variable(declaration, home)
        return home._variables[declaration]

    def _home(self, declaration: Declaration) -> "Scope":
        return self if declaration.file is self.file else self.index.scope(declaration.file.path)

    def members(self, record: str, name: str, depth: int = 0) -> list[Declaration]:
        """A record's members of that name, or else those that it inherits."""
        if (record, name) not in self._members:
            self._members[record, name] = [d for d in self.lookup(name) if d.owner == record]
        found = self._members[record, name]
        if found or depth > 3 or not self.lookup(name):
            return found
        bases = dict.fromkeys(base for d in self.lookup(record) for base in d.bases if base != record)
        return [member for base in bases for member in self.members(base, name, depth + 1)]

    def callees(self, caller: Function, call: Node, record: str = "") -> list[Function]:
        """The overloads that fit a call's number of arguments. `record` is the object's type, if known."""
        callee = call.children[0]
        qualifier = callee.text.rpartition("::")[0].rpartition("::")[2]
        found = self.lookup(call.text)
        if not found or qualifier in ("std", "thrust"):
            return []
        if callee.kind == "member":
            found = self.members(record, call.text) if record else [d for d in found if d.owner]
        elif qualifier:
            found = [d for d in found if qualifier == (d.owner or d.namespace.rpartition("::")[2])] or [
                d for d in found if not d.owner
            ]
        else:
            owner = caller.declaration.owner
            found = (self.members(owner, call.text) if owner else []) or [d for d in found if not d.owner]
        return self.overloads(found, len(call.call_arguments))

    def overloads(self, declarations: list[Declaration], count: int) -> list[Function]:
        """Those that are functions and take `count` arguments, definitions first."""
        functions = [self.function(d) for d in declarations[:64] if d.kind == "function"]
        fitting = [f for f in functions if f.takes(count)]
        # Default values are written on the prototype alone.
        lengths = {f.arity[1] for f in fitting}
        return sorted(
            (f for f in functions if f.arity[1] in lengths and (f in fitting or f.has_body)),
            key=lambda f: not f.has_body,
        )
