"""The tests that hold a variable below a bound at one of its uses."""

from collections.abc import Iterator

from opvet.audit.widening.body import Body, encloses
from opvet.source.syntax import Node

_OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}


def bounds_of(body: Body, use: Node) -> Iterator[tuple[Node, bool]]:
    """Each bound, nearest first, and whether the variable stays strictly below it."""
    declared, inner = body.variable(use), use
    for outer in body.ancestors(use) if declared else ():
        for test, holds in _tests_before(outer, inner):
            if declared and not _is_set_between(body, declared, test, use, outer):
                yield from _bounds_in(body, _counter(body, declared, outer), test, holds)
        inner = outer


def _tests_before(outer: Node, inner: Node) -> Iterator[tuple[Node, bool]]:
    """The conditions that are settled on the way from a statement into one of its parts."""
    parts = outer.children
    if outer.kind == "for" and outer.text != "do" and inner in parts[2:]:
        yield parts[1], True
    elif outer.kind in ("if", "ternary") and inner is not parts[0]:
        yield parts[0], inner is parts[1]
    elif outer.kind == "block":
        for earlier in parts[: parts.index(inner)]:
            if earlier.kind == "if" and _leaves(earlier.children[1]):
                yield earlier.children[0], False


def _leaves(statement: Node) -> bool:
    while statement.kind == "block" and statement.children:
        statement = statement.children[-1]
    return statement.kind in ("return", "jump")


def _is_set_between(body: Body, declared: Node, test: Node, use: Node, outer: Node) -> bool:
    """A loop's own step comes after its body, wherever it is written."""
    for store in body.stores(declared):
        if encloses(store.node, use) or (outer.kind == "for" and encloses(outer.children[2], store.node)):
            continue
        loops = [each for each in body.ancestors(store.node) if each.kind in ("for", "foreach")]
        comes_round = any(encloses(loop, use) and not encloses(loop, test) for loop in loops)
        if test.end <= store.node.start < use.start or comes_round:
            return True
    return False


def _counter(body: Body, declared: Node, loop: Node) -> Node:
    """The variable itself, or the one that a loop's step copies into it, as `CUDA_KERNEL_LOOP` does."""
    for node in loop.children[2].walk() if loop.kind == "for" else ():
        if (node.kind, node.text) == ("assign", "=") and body.variable(node.children[0]) is declared:
            return body.variable(node.children[1]) or declared
    return declared


def _bounds_in(body: Body, declared: Node, test: Node, holds: bool) -> Iterator[tuple[Node, bool]]:
    if test.kind == "unary" and test.text == "!":
        yield from _bounds_in(body, declared, test.children[0], not holds)
    elif test.kind == "binary" and test.text == ("&&" if holds else "||"):
        for part in test.children:
            yield from _bounds_in(body, declared, part, holds)
    elif test.kind == "binary" and test.text in _OPPOSITES:
        relation = test.text if holds else _OPPOSITES[test.text]
        small, big = test.children if relation[0] == "<" else test.children[::-1]
        # In `i + 3 < n`, `i` is below `n` too.
        while (small.kind, small.text) == ("binary", "+") and not body.variable(small):
            small = small.children[0]
        if body.variable(small) is declared:
            yield big, len(relation) == 1
