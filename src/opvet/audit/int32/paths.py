"""How `ControlFlow` forks and joins what the int32 analysis knows.

Where paths meet, a variable holds the larger of its bounds, and a fact must hold on both.
"""

from functools import reduce

from opvet.audit.exits import gives_up
from opvet.audit.int32 import loops
from opvet.audit.int32.bounds import INT32_MAX, Fact, is_limit_check, upper
from opvet.audit.int32.conditions import truth
from opvet.audit.int32.frame import Frame, Local, PathState
from opvet.audit.int32.sizes import element
from opvet.audit.int32.statements import bind
from opvet.audit.int32.values import UNKNOWN, Items, Number, Outlook, Shape, Thing, Value, larger, vague
from opvet.source.syntax import Node


class Paths:
    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.function = frame.function
        self.evaluate = frame.evaluate
        self._counters: dict[Node, list[str]] = {}  # of each loop
        self._carried: dict[Node, set[str]] = {}  # the variables that each loop has been read again for

    def current(self) -> PathState:
        return PathState(self.frame.variables, self.frame.facts, self.frame.dispatched)

    def copy(self) -> PathState:
        return PathState(dict(self.frame.variables), self.frame.facts, self.frame.dispatched)

    def resume(self, state: PathState) -> None:
        self.frame.variables, self.frame.facts, self.frame.dispatched = state

    def join(self, one: PathState, other: PathState) -> PathState:
        facts = one.facts if one.facts is other.facts else tuple(f for f in one.facts if f in other.facts)
        variables, theirs = one.variables, other.variables
        for name in [name for name, local in theirs.items() if variables.get(name, local) is not local]:
            mine = variables[name]
            if mine.slot is theirs[name].slot:
                value = larger(
                    _capped(mine.value, one.facts, facts), _capped(theirs[name].value, other.facts, facts)
                )
                variables[name] = Local(value, mine.slot, mine.loops)
        return PathState(variables, facts, one.dispatched and other.dispatched)

    def split(self, branch: Node) -> tuple[PathState, PathState]:
        test, then, otherwise = branch.children
        condition = truth(self.frame, test)
        before = self.copy()
        self.frame.dispatched = self.frame.dispatched or _chooses_an_index_type(self.frame, branch)
        holds = self._assuming(condition.holds, otherwise)
        self.resume(before)
        return holds, self._assuming(condition.fails, then)

    def _assuming(self, outlook: Outlook, other_side: Node) -> PathState:
        self.frame.dispatched = self.frame.dispatched or _is_dispatch(outlook, other_side)
        self.frame.assume(outlook)
        return self.current()

    def enter_loop(self, loop: Node) -> None:
        frame = self.frame
        if loop.kind == "foreach":
            declared, source, _ = loop.children
            items = frame.evaluate(source)
            frame.loops += 1
            bind(frame, declared, self._one_of(items, source, declared))
        else:
            if loop.text != "do":  # whose body has been counted already
                frame.loops += 1
            self._counters[loop] = loops.enter(frame, loop)

    def _one_of(self, items: Value, source: Node, declared: Node) -> Value:
        if isinstance(items, Shape) and not items.nested:
            return element(self.frame, items, source, declared)
        if isinstance(items, Thing):
            key = f"{items.name}[]"
            return (items.contents or vague(items.element, key)) if items.element else Thing(key, items.holds)
        return reduce(larger, items.values) if isinstance(items, Items) and items.values else UNKNOWN

    def needs_another_pass(self, loop: Node, before: PathState) -> bool:
        counters, seen = self._counters.get(loop, ()), self._carried.setdefault(loop, set())
        grown = {
            name
            for name, local in self.frame.variables.items()
            if before.variables.get(name, local) is not local
            and _has_grown(before.variables[name].value, local.value)
        }
        fresh = grown.difference(seen, counters)
        seen |= fresh
        if not fresh or self.frame.walk.budget < loop.end - loop.start or not _reads_first(loop, fresh):
            return False
        self.frame.walk.budget -= loop.end - loop.start
        for name in counters:
            self.frame.variables[name] = before.variables.get(name) or self.frame.variables[name]
        if loop.text != "do":
            self.frame.loops -= 1
        return True

    def leave_loop(self, loop: Node, before: PathState) -> None:
        after = self.current()
        for name in self._counters.get(loop, ()):
            before.variables.pop(name, None)  # a counter ends at its bound
        # A check in a loop over a list of tensors holds for each of them afterwards.
        each = tuple(
            f for f in after.facts if f not in before.facts and all("[]" in a.tensor for a in f.atoms)
        )
        self.resume(self.join(after, before._replace(facts=before.facts + each)))


def _has_grown(before: Value, after: Value) -> bool:
    """Whether a variable has come to hold a tensor's size, and held none."""
    if not isinstance(before, Number) or not isinstance(after, Number):
        return False
    return any(atom.tensor for atom in after.atoms) and not any(atom.tensor for atom in before.atoms)


def _reads_first(loop: Node, names: set[str]) -> bool:
    """Whether the loop mentions one of these variables before it assigns to it."""
    waiting = set(names)
    for node in loop.walk():
        if node.kind == "assign":
            waiting.discard(node.children[0].text)
        elif node.kind == "name" and node.text in waiting:
            return True
    return False


def _capped(value: Value, own: tuple[Fact, ...], shared: tuple[Fact, ...]) -> Value:
    """In `if (n > limit) n = limit;`, the side that leaves `n` alone has shown that it is no larger."""
    if len(own) == len(shared) or not isinstance(value, Number) or value.hazards:
        return value
    bound = upper(value, own)
    is_capped = bound <= INT32_MAX < upper(value, shared)
    return Number(value.type, bound, varies=value.varies) if is_capped else value


def _is_dispatch(outlook: Outlook, other_side: Node) -> bool:
    """A size check whose other side does the work in another way, rather than giving up."""
    if not any(map(is_limit_check, outlook.facts)):
        return False
    return not any(map(gives_up, (other_side, *other_side.children[-1:])))


def _chooses_an_index_type(frame: Frame, branch: Node) -> bool:
    """Whether both sides launch one kernel, the first while some sizes together are within INT_MAX.

    That is a dispatch even where too little is known of those sizes to take them for counts.
    """
    test, *sides = branch.children
    if (test.kind, test.text) != ("binary", "<=") or test.children[0].text not in ("+", "*", "max"):
        return False
    kernels = [[node.text for node in side.walk() if node.kind == "launch"] for side in sides]
    if not kernels[0] or kernels[0] != kernels[1]:
        return False
    limit = frame.evaluate(test.children[1])
    return isinstance(limit, Number) and limit.exact == INT32_MAX
