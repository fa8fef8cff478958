"""What the standard library's and the frameworks' common calls mean, to any analysis."""

import re
from functools import lru_cache
from typing import NamedTuple

from opvet.source.syntax import Node

# Methods that give the same tensor or container in another form.
SAME_OBJECT = frozenset({"get", "get_ptr", "value", "begin", "cbegin", "contiguous", "GetData"})
# Methods that give one of a container's items.
ONE_ITEM = frozenset({"at", "front", "back"})
# Functions that give their first argument.
SAME_VALUE = frozenset(
    {"move", "forward", "GET_DATA_SAFELY", "LIKELY", "UNLIKELY", "C10_LIKELY", "C10_UNLIKELY"}
)
ALLOCATORS = frozenset({"Alloc", "HostAlloc", "mutable_data", "ResizeAndAllocate", "AllocateFrom"})
DATA_POINTERS = frozenset({"data", "data_ptr", "const_data_ptr", "mutable_data_ptr"})
MINIMA = frozenset({"min", "MIN", "Min", "umin", "llmin"})
MAXIMA = frozenset({"max", "MAX", "Max", "umax", "llmax"})

_CHECKING_MACRO = re.compile(r"ENFORCE|ASSERT|CHECK")
_RELATIONS = {"EQ": "==", "NE": "!=", "LE": "<=", "LT": "<", "GE": ">=", "GT": ">"}
_LIMITS = {"LE_INT_MAX": 2**31 - 1, "LE_INT32_MAX": 2**31 - 1, "LE_UINT32_MAX": 2**32 - 1}


class Requirement(NamedTuple):
    """What a call such as `PADDLE_ENFORCE_LE(a, b, ...)` demands. Its other arguments are a message."""

    left: Node
    relation: str = ""  # none: `left` is a condition
    right: Node | None = None


def requirement(call: Node) -> Requirement | None:
    """None unless the call is a check that stops the function when it fails."""
    name = call.text
    if not _is_check(name) or len(call.children) < 2:
        return None
    first, *rest = call.call_arguments
    for ending, limit in _LIMITS.items():
        if name.endswith(ending):
            return Requirement(first, "<=", Node("number", f"{limit}LL", (), call.start, call.end))
    relation = _RELATIONS.get(name.rpartition("_")[2])
    return Requirement(first, relation, rest[0]) if relation and rest else Requirement(first)


@lru_cache(maxsize=1 << 14)
def _is_check(name: str) -> bool:
    is_macro = name.isupper() and not name.startswith("STATIC")
    return name == "assert" or (is_macro and _CHECKING_MACRO.search(name) is not None)


def rounded_up(division: Node, *, exactly: bool = False) -> list[Node]:
    """The terms of `n` in `(n + d - 1) / d`, however it is spelled. None if it is no ceiling division.

    `(n + d) / d` and `(n - k + d - 1) / d` count too, unless `exactly`: they are not zero when `n` is.
    """
    numerator, divisor = division.children
    if division.kind != "binary" or numerator.kind != "binary" or numerator.text not in ("+", "-"):
        return []
    terms = _terms(numerator, 1)
    constant = sum(sign * int(term.text) for sign, term in terms if _is_whole_number(term))
    rest = [(sign, term) for sign, term in terms if not _is_whole_number(term)]
    if _is_whole_number(divisor):
        constant -= 2 ** min(int(divisor.text), 40) if division.text == ">>" else int(divisor.text)
    elif same := [each for each in rest if each[0] > 0 and is_alike(each[1], divisor)]:
        rest.remove(same[0])
    else:
        return []
    if exactly and (constant != -1 or any(sign < 0 for sign, _ in rest)):
        return []
    return [term for sign, term in rest if sign > 0] if constant in (-1, 0) else []


def picks_smaller(choice: Node) -> bool:
    """Whether it is `a < b ? a : b` or `a > b ? b : a`, or a grid's `n > cap * t ? cap : n / t`."""
    test, *branches = choice.children
    if test.kind != "binary" or test.text not in ("<", "<=", ">", ">="):
        return False
    sides = test.children if test.text[0] == "<" else test.children[::-1]
    return all(map(is_alike, branches, sides)) or any(
        _is_capped_quotient(*sides[::order], *branches[::order]) for order in (1, -1)
    )


def _is_capped_quotient(count: Node, most: Node, quotient: Node, cap: Node) -> bool:
    if (most.kind, most.text, quotient.kind, quotient.text) != ("binary", "*", "binary", "/"):
        return False
    numerator, divisor = quotient.children
    divided = rounded_up(quotient, exactly=True) or [numerator]
    is_product = any(all(map(is_alike, most.children, pair)) for pair in ((cap, divisor), (divisor, cap)))
    return is_product and len(divided) == 1 and is_alike(divided[0], count)


def _is_whole_number(node: Node) -> bool:
    return node.kind == "number" and node.text.isdecimal() and len(node.text) < 20


def is_alike(one: Node, other: Node) -> bool:
    if (one.kind, one.text, len(one.children)) != (other.kind, other.text, len(other.children)):
        return False
    return all(map(is_alike, one.children, other.children))


def _terms(node: Node, sign: int) -> list[tuple[int, Node]]:
    if node.kind != "binary" or node.text not in ("+", "-"):
        return [(sign, node)]
    return _terms(node.children[0], sign) + _terms(node.children[1], sign if node.text == "+" else -sign)
