"""The order in which a function's statements run, for any analysis.

`ControlFlow` decides which statements are reached and where paths meet. What is known along a path is the
business of its `Domain`.
"""

from enum import IntEnum
from functools import reduce
from typing import Generic, NamedTuple, Protocol, TypeVar

from opvet.audit.idioms import gives_up
from opvet.source.branches import Branches
from opvet.source.function import Function
from opvet.source.syntax import Node

State = TypeVar("State")


class Exit(IntEnum):
    """How a path stops before the end of its block. A higher one leaves more behind."""

    CONTINUE = 1
    BREAK = 2
    RETURN = 3
    THROW = 4  # or an abort, or anything else that gives up


_JUMPS = {"continue": Exit.CONTINUE, "break": Exit.BREAK, "goto": Exit.BREAK, "throw": Exit.THROW}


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

    def block(self, node: Node) -> None:
        """After an exit, only a label or another arm of an `#if` is still reached."""
        statements = iter(node.children)
        for statement in statements:
            self._statement(statement)
            if self.exit:
                break
        else:
            return
        stopped = {self._arms(statement): self.exit}
        for statement in statements:
            arms = self._arms(statement)
            if (statement.kind, statement.text) == ("block", "label"):
                stopped.clear()
            if not any(arms[: len(each)] == each for each in stopped):
                self.exit = None
                self._statement(statement)
                if self.exit:
                    stopped[arms] = self.exit
        # One arm's exit leaves the other builds running, unless the next arm has one too.
        if len(stopped) == 1 and node.text != "label" and len(next(iter(stopped))) > len(self._arms(node)):
            self.exit = None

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
        if self.exit is not Exit.THROW:
            self._jumped.append(_Path(self._domain.copy(), self.exit))

    def lambda_body(self, node: Node) -> Exit | None:
        """Run a lambda's body where it is written. Its exit is its own, and is given back."""
        outer, self._jumped = self._jumped, []
        self._domain.evaluate(node.children[-1])
        own, self.exit, self._jumped = self.exit, None, outer
        return own

    def _statement(self, node: Node) -> None:
        if node.kind in ("call", "binary") and gives_up(node):
            self.exit = Exit.THROW
        else:
            self._domain.evaluate(node)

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
        origin = function.expanded.origin(node.start)
        return function.file.branches_at(origin.offset if origin.use < 0 else origin.use)
