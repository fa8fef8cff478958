"""The order in which a function's statements run, for any analysis.

`ControlFlow` decides which statements are reached and where paths meet. What is known along a path is the
business of its `Domain`.
"""

from collections.abc import Iterator
from enum import IntEnum
from functools import reduce
from typing import Generic, NamedTuple, Protocol, TypeVar

from opvet.audit.exits import gives_up, is_guess
from opvet.source.branches import Branches, covers
from opvet.source.function import Function
from opvet.source.syntax import Node

State = TypeVar("State")


class Exit(IntEnum):
    """How a path stops before the end of its block. A higher one leaves more behind."""

    GUESS = 1  # a call that seems to give up; a statement after it shows that it does not
    CONTINUE = 2
    BREAK = 3
    GOTO = 4
    RETURN = 5
    THROW = 6  # or an abort, or anything else that gives up


_JUMPS = {"continue": Exit.CONTINUE, "break": Exit.BREAK, "goto": Exit.GOTO, "throw": Exit.THROW}


class Domain(Protocol[State]):
    """What an analysis knows at the current point, and how each step changes that."""

    function: Function

    def evaluate(self, node: Node) -> object: ...

    def current(self) -> State:
        """The state itself. The domain goes on changing it until `resume` is called."""

    def copy(self) -> State: ...

    def resume(self, state: State) -> None: ...

    def join(self, one: State, other: State) -> State:
        """What holds where two paths meet. Both are used up."""

    def split(self, branch: Node) -> tuple[State, State]:
        """Evaluate an `if`'s condition. Gives the states in which it holds, and fails."""

    def enter_loop(self, loop: Node) -> None:
        """Evaluate a loop's condition or range, and go to the start of its body."""

    def needs_another_pass(self, loop: Node, before: State) -> bool:
        """Whether the body has changed something that it reads on its next round."""

    def leave_loop(self, loop: Node, before: State) -> None:
        """Go from the end of the body to after the loop, which may not have run at all."""


class _Path(NamedTuple, Generic[State]):
    state: State
    exit: Exit | None


class ControlFlow(Generic[State]):
    """One walk through one function. A loop's body is read once, and again while the domain asks."""

    def __init__(self, domain: Domain[State]) -> None:
        self._domain = domain
        self.exit: Exit | None = None  # how the current path has stopped
        self._jumped: list[_Path[State]] = []  # the paths that left the innermost loop or switch
        self._gotos: dict[str, list[State]] = {}  # the paths on their way to each label

    def block(self, node: Node) -> None:
        if node.text == "label":
            self._arrive(node.arguments[0])
        statements = iter(node.children)
        for statement in statements:
            self._statement(statement)
            if self.exit:
                self._after_exit(node, {self._arms(statement): self.exit}, statements)
                return

    def _after_exit(self, block: Node, stopped: dict[Branches, Exit], rest: Iterator[Node]) -> None:
        """Run what is still reached. `stopped` has the `#if` arms in which the path has ended, and how."""
        for statement in rest:
            arms = self._arms(statement)
            if covers(stopped, arms):
                is_refuted = Exit.GUESS in stopped.values() and not _only_returns(statement)
                if not is_refuted and not self._jump_into(statement):
                    continue
                stopped.clear()
            self.exit = None
            self._statement(statement)
            if self.exit:
                stopped[arms] = self.exit
        self.exit = min(stopped.values()) if covers(stopped, self._arms(block)) else None

    def _jump_into(self, statement: Node) -> bool:
        """Whether a label leads into a statement. If so, it starts from the state of a `goto`."""
        labels = list(_labels(statement))
        waiting = [state for label in labels for state in self._gotos.get(label, ())]
        if waiting:
            self._domain.resume(waiting[0])
            self._domain.resume(self._domain.copy())  # the label itself needs the original
        return bool(labels)

    def _arrive(self, label: str) -> None:
        if waiting := self._gotos.pop(label, None):
            self._domain.resume(reduce(self._domain.join, waiting, self._domain.current()))

    def branch(self, node: Node) -> None:
        holds, fails = self._domain.split(node)
        self._meet([self._run(holds, node.children[1]), self._run(fails, node.children[2])])

    def loop(self, node: Node) -> None:
        domain = self._domain
        if node.kind == "for":
            domain.evaluate(node.children[0])
        before = domain.copy()
        self._round(node)
        while not self.exit and domain.needs_another_pass(node, before):
            self._round(node)
        if node.text == "do":
            return
        if self.exit:
            self.exit = None
            domain.resume(before)
        else:
            domain.leave_loop(node, before)

    def _round(self, loop: Node) -> None:
        domain, outer = self._domain, self._jumped
        self._jumped = []
        if loop.text != "do":
            domain.enter_loop(loop)
        self._statement(loop.children[-1])
        self._land(Exit.CONTINUE)
        if not self.exit and loop.text == "do":
            domain.enter_loop(loop)
        elif not self.exit and loop.kind == "for":
            domain.evaluate(loop.children[2])
        self._land(Exit.BREAK)
        self._jumped = outer

    def switch(self, node: Node) -> None:
        domain, outer = self._domain, self._jumped
        domain.evaluate(node.children[0])
        self._jumped = []
        unmatched = domain.current()
        falling = _Path(unmatched, Exit.BREAK)
        for case in node.children[1].children:
            domain.resume(unmatched)
            start = domain.copy()
            falling = self._run(start if falling.exit else domain.join(falling.state, start), case)
        self._meet(
            [_Path(unmatched, None), falling] if node.children[1].children else [_Path(unmatched, None)]
        )
        self._land(Exit.BREAK)
        self._jumped = outer + self._jumped

    def attempt(self, node: Node) -> None:
        """A `try`. Each handler starts from what held before it."""
        starts = [self._domain.copy() for _ in node.children]
        self._meet([self._run(start, part) for start, part in zip(starts, node.children, strict=True)])

    def jump(self, node: Node) -> None:
        self.exit = _JUMPS[node.text]
        if self.exit is Exit.GOTO:
            self._gotos.setdefault(node.arguments[0], []).append(self._domain.copy())
        elif self.exit is not Exit.THROW:
            self._jumped.append(_Path(self._domain.copy(), self.exit))

    def lambda_body(self, node: Node) -> Exit | None:
        """Run a lambda's body where it is written. Its exit is its own, and is given back."""
        outer = self._jumped, self._gotos
        self._jumped, self._gotos = [], {}
        self._domain.evaluate(node.children[-1])
        self._jumped, self._gotos = outer
        own, self.exit = self.exit, None
        return own

    def _statement(self, node: Node) -> None:
        if node.kind not in ("call", "binary") or not gives_up(node):
            self._domain.evaluate(node)
        elif is_guess(node):
            self._domain.evaluate(node)
            self.exit = Exit.GUESS
        else:
            self.exit = Exit.THROW

    def _run(self, state: State, node: Node) -> _Path[State]:
        self.exit = None
        self._domain.resume(state)
        self._statement(node)
        return _Path(self._domain.current(), self.exit)

    def _meet(self, paths: list[_Path[State]]) -> None:
        if running := [path.state for path in paths if not path.exit]:
            state, self.exit = reduce(self._domain.join, running), None
        else:
            state, self.exit = min(paths, key=lambda path: path.exit or 0)
        self._domain.resume(state)

    def _land(self, kind: Exit) -> None:
        """Bring in the paths that jumped here."""
        if arriving := [_Path(path.state, None) for path in self._jumped if path.exit is kind]:
            self._jumped = [path for path in self._jumped if path.exit is not kind]
            self._meet([_Path(self._domain.current(), self.exit), *arriving])

    def _arms(self, node: Node) -> Branches:
        """The `#if` arms that a statement stands in."""
        function = self._domain.function
        return function.branches(node) if function.has_directives else ()


def _only_returns(statement: Node) -> bool:
    """People write such a `return` after a throwing macro, to quiet the compiler."""
    return statement.kind == "return" and not any(value.children for value in statement.children)


def _labels(node: Node, *, in_switch: bool = False) -> Iterator[str]:
    """The labels through which a statement is entered. A `case` of a switch around it is one with no name."""
    if node.kind == "block" and node.text == "label":
        yield node.arguments[0]
    elif node.kind == "block" and node.text == "case" and not in_switch:
        yield ""
    if node.kind in ("block", "if", "for", "foreach", "switch", "try"):
        for child in node.children:
            yield from _labels(child, in_switch=in_switch or node.kind == "switch")
