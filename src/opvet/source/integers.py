"""Integer types, through aliases and template parameters, on a 64-bit Linux."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from opvet.source.declarations import Declaration
from opvet.source.function import Fragment, Site
from opvet.source.syntax import TypeRef


class IntType(NamedTuple):
    bits: int  # 0 where it is not known
    signed: bool = True
    alias: Site | None = None  # the `using` or `typedef` that sets its width
    parameter: str = ""  # the template parameter that it is bound to

    @property
    def largest(self) -> int:
        return (1 << ((self.bits or 64) - self.signed)) - 1


INT32, UINT32, INT64, UINT64 = IntType(32), IntType(32, False), IntType(64), IntType(64, False)
UNKNOWN_WIDTH = IntType(0)

# Template parameters and local aliases. None: not an integer, or unbound.
Bindings = Mapping[str, IntType | None]

_FIXED = {
    f"{prefix}{bits}{end}": IntType(bits, signed)
    for bits in (8, 16, 32, 64)
    for prefix, signed in (("uint", False), ("int", True))
    for end in ("_t", "")
}
_FIXED |= {"uint": UINT32, "size_t": UINT64, "uintptr_t": UINT64, "size_type": UINT64}
_FIXED |= dict.fromkeys(("ssize_t", "ptrdiff_t", "intptr_t", "off_t", "DenseIndex"), INT64)
# Of libraries whose headers are seldom in the audited tree. Others give these names other widths.
_QUALIFIED = {f"{library}::index_t": INT32 for library in ("ck", "ck_tile")}
_QUALIFIED |= {f"{library}::long_index_t": INT64 for library in ("ck", "ck_tile")}
_WORDS = frozenset({"int", "unsigned", "signed", "long", "short", "char"})
_NOT_INTEGERS = frozenset({"auto", "float", "double", "bool", "void", "half", "T"})
_ABOUT_INDICES = re.compile(r"(?i)index_?t|offset_?t")


@lru_cache(maxsize=4096)
def builtin_type(name: str) -> IntType | None:
    words = name.split()
    if words and _WORDS.issuperset(words):
        bits = 64 if "long" in words else 16 if "short" in words else 8 if "char" in words else 32
        return IntType(bits, "unsigned" not in words)
    return _FIXED.get(name.rpartition("::")[2]) or _QUALIFIED.get(name)


def common_type(left: IntType, right: IntType) -> IntType:
    """The usual arithmetic conversions. One 64-bit side settles it, whatever the other is."""
    if left.bits == 64 or right.bits == 64:
        return UINT64 if (64, False) in (left[:2], right[:2]) else INT64
    if not left.bits or not right.bits:
        return UNKNOWN_WIDTH
    if left.alias or right.alias or left.parameter or right.parameter:
        named = left if left.alias or left.parameter else right
        if named.bits == 32:
            return named
    return UINT32 if (32, False) in (left[:2], right[:2]) else INT32


def template_parameters(declaration: Declaration) -> list[tuple[str, str]]:
    """The kind (`typename`, `int`) and name of its own template parameters."""
    return _parameters(declaration.template)


@lru_cache(maxsize=4096)
def _parameters(template: tuple[str, ...]) -> list[tuple[str, str]]:
    words = [re.findall(r"\w+", written.partition("=")[0]) for written in template]
    return [(each[0], each[-1]) for each in words if each]


def enclosing_parameters(declaration: Declaration | None) -> list[tuple[str, str]]:
    """The same, with those of the records around it."""
    found: list[tuple[str, str]] = []
    while declaration:
        found += template_parameters(declaration)
        declaration = declaration.parent
    return found


def integer_type(written: TypeRef, where: Fragment, bindings: Bindings, depth: int = 0) -> IntType | None:
    """The integer type that a name stands for, stars apart. Where `#if` branches differ, the widest."""
    name = written.name
    if name in bindings:
        return bindings[name]
    if name in _NOT_INTEGERS or depth > 6:
        return None
    if name not in where.alias_meanings:
        where.alias_meanings[name] = None  # which also ends an alias that leads back to itself
        where.alias_meanings[name] = builtin_type(name) or _alias_type(name, where, depth)
    meaning: IntType | None = where.alias_meanings[name]
    return meaning


def _alias_type(name: str, where: Fragment, depth: int) -> IntType | None:
    if not (aliases := where.scope.aliases(name.rpartition("::")[2])):
        return None
    found: list[IntType] = []
    for declaration in _meant(name, aliases, where)[:8]:
        alias = where.scope.variable(declaration)
        if not alias.node or not alias.node.type or alias.node.type.pointers:
            return None
        if alias.node.type.last_name == declaration.name and alias.node.type.name not in _QUALIFIED:
            continue  # it only passes on another scope's alias of the same name
        unbound = dict.fromkeys(parameter for _, parameter in enclosing_parameters(declaration))
        if not (meaning := integer_type(alias.node.type, alias, unbound, depth + 1)):
            return None
        found.append(
            meaning._replace(alias=meaning.alias or alias.site(alias.node, f"`{alias.name}` is set here"))
        )
    return max(found, key=lambda each: each.bits, default=None)


def _meant(name: str, aliases: list[Declaration], where: Fragment) -> list[Declaration]:
    qualifier, _, last = name.rpartition("::")
    qualifier = qualifier.rpartition("::")[2]
    owner = qualifier or where.declaration.owner
    members = [d for d in where.scope.members(owner, last) if d.kind == "alias"] if owner else []
    if members:
        return members
    if qualifier and qualifier in (parameter for _, parameter in enclosing_parameters(where.declaration)):
        # `Traits::index_t` may be any record's. For a name as common as `type`, that says nothing.
        return aliases if _ABOUT_INDICES.search(last) else []
    return (
        []
        if where.scope.has_record(qualifier)
        else [declaration for declaration in aliases if not declaration.owner]
    )
