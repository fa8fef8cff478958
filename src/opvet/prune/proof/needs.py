"""Judge each symbol that the kept objects need and do not define.

A wheel has every kernel, so a library that links against one proves nothing. Each such symbol is therefore
traced back to the tree, whether or not the wheel has it.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from opvet.findings.phrases import plural
from opvet.prune.plan import Verification
from opvet.prune.proof.definers import Definers
from opvet.prune.proof.objects import KernelObject, Library, ObjectBuilder
from opvet.prune.pruned import PrunedTree, on_cpu
from opvet.registry.name_uses import function_name
from opvet.registry.reader import Registration
from opvet.registry.tree import TreeRegistry
from opvet.target.loadable import LoadableBuild
from opvet.target.symbols import callers_of, demangled, name_parts

MAX_SUSPECTS = 12  # sources that are compiled as they were, to find which defined one symbol
_LOOKS_LIKE_A_KERNEL = re.compile(r"Kernel<.*Context.*>$")


class Verdict(NamedTuple):
    why: str  # completes "A needs"
    is_failure: bool = False
    is_usable: bool = False  # the wheel's copy may serve when a model runs
    is_doubt: bool = False  # pruning may have removed it


_NOBODYS = Verdict("code that neither the compiled sources nor the wheel define")
_UNREGISTERED = Verdict("a kernel that the tree does not register", is_failure=True)


class Needs:
    def __init__(
        self,
        tree: PrunedTree,
        build: LoadableBuild,
        builder: ObjectBuilder,
        objects: Sequence[KernelObject],
        library: Library,
    ) -> None:
        self._tree, self._build, self._builder, self._objects = tree, build, builder, objects
        self._kept, self._original = _by_function(tree.after), _by_function(tree.before)
        self._built = {each.source for each in objects}
        self._library = library
        outside = sorted(library.from_wheel | library.missing)
        self._names = dict(zip(outside, demangled(outside), strict=True))
        self._verdicts = {symbol: verdict for symbol in outside if (verdict := self._judge(symbol))}

    def verification(self) -> Verification:
        problems: list[str] = []
        unchecked: list[str] = []
        for each in self._objects:
            for verdict, symbols in self._by_verdict(each).items():
                names = [self._names[symbol] for symbol in symbols]
                more = f" and {len(names) - 1} more" if len(names) > 1 else ""
                line = f"{self._caller(each, symbols)} needs {verdict.why}: {names[0]}{more}"
                (problems if verdict.is_failure else unchecked).append(line)
        # Other code is known to be lost only from the sources as they were.
        is_sure = self._tree.changes and not any(each.is_doubt for each in self._verdicts.values())
        what = "a kernel or other code" if is_sure else "a kernel"
        count = plural(len(self._objects), "CPU source")
        checked = f"{count} compiled against the wheel, and none needs {what} that was removed"
        return Verification(tuple(problems), () if problems else (checked,), tuple(unchecked))

    def loadable(self) -> list[KernelObject]:
        """Less those that lack a symbol, and those that need them."""
        lacking = {symbol for symbol, verdict in self._verdicts.items() if not verdict.is_usable}
        left = list(self._objects)
        while dropped := [each for each in left if each.symbols.needed & lacking]:
            left = [each for each in left if each not in dropped]
            lost = set().union(*(each.symbols.defined for each in dropped))
            lacking = lost.difference(*(each.symbols.defined for each in left))
        return left

    def _by_verdict(self, user: KernelObject) -> dict[Verdict, list[str]]:
        groups = defaultdict(list)
        for symbol in sorted(user.symbols.needed & self._verdicts.keys()):
            groups[self._verdicts[symbol]].append(symbol)
        return groups

    def _judge(self, symbol: str) -> Verdict | None:
        """None if it is rightly the wheel's."""
        parts = name_parts(self._names[symbol])
        if verdict := self._judge_as_kernel(symbol, parts):
            return verdict
        if symbol in self._library.missing:
            if _LOOKS_LIKE_A_KERNEL.search(self._names[symbol]) and self._is_the_trees(parts):
                return _UNREGISTERED
            return self._judge_as_helper(symbol, parts) or _NOBODYS
        if parts not in self._build.kernel_functions:
            return self._judge_as_helper(symbol, parts)
        if self._tree.has_framework or self._is_the_trees(parts):
            return _UNREGISTERED
        return Verdict("a kernel of the wheel's own", is_usable=True)

    def _is_the_trees(self, parts: tuple[str, ...]) -> bool:
        """Whether the tree declares a function, and no source that was left out can define it."""
        found = self._definers.entities_named(parts)
        sources = {each.file.name for each in found if each.is_code and not each.file.is_header}
        return bool(found) and sources <= self._built

    def _judge_as_kernel(self, symbol: str, parts: tuple[str, ...]) -> Verdict | None:
        """None unless it is the function of one of the tree's registrations."""
        kept = _instances(self._kept, parts)
        unbuilt = [each for each in kept if each.site.file.name not in self._built]
        for old in _instances(self._original, parts):
            source = old.site.file.name
            same = [each for each in kept if (each.name, each.site.file.name) == (old.name, source)]
            lost = set(old.dtypes).difference(*(each.dtypes for each in (*same, *unbuilt)))
            if lost and self._defined(source, symbol) is not False:
                what = (
                    f"from which pruning took {', '.join(sorted(lost))}" if same else "which pruning removed"
                )
                return Verdict(f"the kernel {old.name} ({source}), {what}", is_failure=True)
        if not kept:
            return None
        first = (unbuilt or kept)[0]
        why = "which was not compiled" if unbuilt else "which this configuration does not instantiate"
        return Verdict(f"the kept kernel {first.name} ({first.site.file.name}), {why}")

    def _judge_as_helper(self, symbol: str, parts: tuple[str, ...]) -> Verdict | None:
        suspects = self._definers.of(parts)
        if symbol in self._library.missing:
            suspects = list(dict.fromkeys([*suspects, *self._definers.mentioning(parts)]))
        unknown = suspects[MAX_SUSPECTS:]
        for source in suspects[:MAX_SUSPECTS]:
            if defined := self._defined(source, symbol):
                return Verdict(f"code that pruning removed from {source}", is_failure=True)
            if defined is None:
                unknown.append(source)
        return Verdict(f"code that may have been in {unknown[0]}", is_doubt=True) if unknown else None

    def _defined(self, source: str, symbol: str) -> bool | None:
        """Whether a source defined a symbol before it was pruned. None if it does not compile."""
        original = self._builder.unpruned(source) if self._tree.is_for_cpu(source) else None
        return symbol in original.symbols.defined if isinstance(original, KernelObject) else None

    @cached_property
    def _definers(self) -> Definers:
        return Definers(self._tree)

    def _caller(self, user: KernelObject, symbols: list[str]) -> str:
        """The kernels of a source from which calls lead to the symbols, or just the source."""
        functions = "\n".join(demangled(sorted(callers_of(user.path, symbols))))
        names = sorted(set(_named_in(functions, self._tree.after.by_file.get(user.source, ()))))
        return f"{', '.join(names)} ({user.source})" if names else user.source


def _by_function(registry: TreeRegistry) -> dict[str, list[Registration]]:
    groups = defaultdict(list)
    for each in on_cpu(registry.registrations):
        groups[function_name(each).name].append(each)
    return groups


def _instances(by_function: dict[str, list[Registration]], parts: tuple[str, ...]) -> list[Registration]:
    """Those of the function with that full name."""
    return [each for each in by_function.get(parts[-1], ()) if function_name(each).fits(parts[:-1])]


def _named_in(functions: str, registrations: Sequence[Registration]) -> Iterator[str]:
    return (each.name for each in registrations if re.search(rf"\b{function_name(each).name}\b", functions))
