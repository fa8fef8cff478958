"""Mend a guard that tests the wrong tensor, where the outputs are right without the work that it skips."""

import re
from collections.abc import Sequence

from opvet.audit.api import Edit
from opvet.audit.empty import declared, vocabulary
from opvet.audit.empty.guards import UnprotectedWork
from opvet.audit.empty.surroundings import Surroundings, allocates, clears, copies_into
from opvet.audit.empty.tensors import Confidence, KernelTensors
from opvet.audit.empty.values import COMPARISONS
from opvet.source.lexer import Span, bracket_end, trimmed
from opvet.source.syntax import Node

_IF = re.compile(r"if\s*\(")
_COLLECTIVE = re.compile(r"(?i)[nrx]ccl|bkcl|all_?(?:reduce|gather|to_?all)|reduce_?scatter|comm_?c(?:on)?t")


class _GuardByHandError(Exception):
    """The message says why there is no safe fix."""


def mend_guard(tensors: KernelTensors, found: Sequence[UnprotectedWork]) -> tuple[tuple[Edit, ...], str]:
    """The edits for all the findings at one guard, if any are safe, and a line that says what or why."""
    try:
        return _GuardRemedy(tensors, found).plan()
    except _GuardByHandError as reason:
        return (), f"by hand, because {reason}"


class _GuardRemedy:
    def __init__(self, tensors: KernelTensors, found: Sequence[UnprotectedWork]) -> None:
        self._tensors = tensors
        self._found = found
        self._function = tensors.function
        self._guard = found[0].guard.node
        self._around = Surroundings(self._function, self._guard)

    def plan(self) -> tuple[tuple[Edit, ...], str]:
        tensor = self._right_tensor()
        start, end = self._condition_span()
        self._check_return()
        for output in self._tensors.summary.outputs:
            self._check_output(output, tensor)
        test, path = self._test(tensor), self._function.path
        if self._is_superseded(tensor):
            return (Edit(path, start, end, test.encode()),), f"tests `{tensor}` instead"
        added = f" || ({test})" if "&&" in test else f" || {test}"
        edits = [Edit(path, end, end, added.encode())]
        condition = self._guard.children[0]
        if condition.kind in ("ternary", "assign") or condition.text in ("&&", ","):
            edits = [Edit(path, start, start, b"("), Edit(path, end, end, f"){added}".encode())]
        return tuple(edits), f"also returns when `{tensor}` is empty"

    def _right_tensor(self) -> str:
        candidates = sorted({self._tensors.stand_in(work.empty) for work in self._found})
        if len(candidates) > 1:
            raise _GuardByHandError(f"`{candidates[0]}` and `{candidates[1]}` can each be empty alone")
        if all(work.confidence is not Confidence.STRONG for work in self._found):
            raise _GuardByHandError(f"little shows that `{candidates[0]}` can be empty alone")
        return candidates[0]

    def _condition_span(self) -> Span:
        """Where the file has what stands between the guard's parentheses."""
        file = self._function.file
        keyword = self._function.span(self._guard.start, self._guard.start + len("if"))
        opening = _IF.match(file.code, keyword[0]) if keyword else None
        if not opening or not (end := bracket_end(file.code, opening.end() - 1)):
            raise _GuardByHandError("a macro writes the guard")
        if re.search("[#;]", file.code[opening.end() : end]) or self._guard.children[0].kind == "decl":
            raise _GuardByHandError("the guard's condition holds a directive or a declaration")
        return trimmed(file.code, opening.end(), end - 1)

    def _check_return(self) -> None:
        around, outputs = self._around, self._tensors.summary.outputs
        if not around.is_passed_once:
            raise _GuardByHandError("the guard is in a loop or a switch, or the function has a `goto`")
        *steps, last = around.branch
        written = set().union(*map(around.handles, outputs))
        if last.kind != "return" or not all(allocates(s, written) or clears(s, written) for s in steps):
            raise _GuardByHandError("the guard does more than allocate, clear and return")
        if last.children:
            raise _GuardByHandError("the guard returns a value, which may not suit the other case")
        used = {node.text for node in around.later if node.kind in ("name", "member")}
        if any(map(_COLLECTIVE.search, used)):
            raise _GuardByHandError("a return on one rank would leave the others waiting in a collective")
        for parameter in self._function.parameters:
            kind = parameter.type
            is_result = kind and (declared.is_output(kind) or (kind.reference and not kind.const))
            if is_result and parameter.text in used and parameter.text not in outputs:
                raise _GuardByHandError(f"the return may leave `{parameter.text}` unwritten")
        if not outputs:
            raise _GuardByHandError("the function's outputs are not known")

    def _check_output(self, output: str, tensor: str) -> None:
        """The output must be finished at the return, when `tensor` is empty."""
        around = self._around
        if change := around.change_of_shape(output):
            raise _GuardByHandError(f"line {self._line(change)} reshapes `{output}` after the guard")
        handles, before = around.handles(output), around.before(output)
        is_copied = any(copies_into(statement, handles) for statement in before)
        is_cleared = any(clears(statement, handles) for statement in before)
        is_cleared_in_guard = any(clears(statement, handles) for statement in around.branch)
        is_filled = is_copied or is_cleared or is_cleared_in_guard
        if not (is_filled or any(allocates(statement, handles) for statement in (*before, *around.branch))):
            raise _GuardByHandError(f"`{output}` is not surely allocated before the return")
        if self._tensors.are_empty_together(tensor, output):
            return
        if not is_filled:
            raise _GuardByHandError(
                f"`{output}` can have elements, and is not surely filled before the return"
            )
        # No incoming gradient gives a zero gradient. No updates leave a result as it was started.
        is_zero = self._tensors.incoming_gradients == [tensor] and not is_copied
        is_unchanged = self._tensors.is_applied_to_result(tensor) and not is_cleared_in_guard
        if not (is_zero or is_unchanged):
            raise _GuardByHandError(f"nothing shows what `{output}` must hold when `{tensor}` is empty")
        sources = {tensor, *(work.empty for work in self._found)}
        if work := around.work_without(output, sources):
            raise _GuardByHandError(f"line {self._line(work)} may write `{output}` without `{tensor}`")

    def _test(self, tensor: str) -> str:
        """A condition that holds when the tensor is empty, and is safe to evaluate at the guard."""
        found = self._around.declarations(tensor)
        if len(found) != 1 or not (kind := found[0].type):
            raise _GuardByHandError(f"`{tensor}` is not in scope at the guard, or is hidden there")
        spelled = " ".join((kind.name, *kind.arguments))
        is_optional = kind.last_name == "optional"
        if "vector" in spelled or "Sparse" in spelled or "*" in spelled or kind.pointers + is_optional > 1:
            raise _GuardByHandError(f"`{tensor}` is not one dense tensor")
        # An old operator fetches a pointer to its tensor, which `auto` hides.
        is_fetched = kind.name == "auto" and found[0].children[0].kind == "call"
        if not (kind.pointers or is_optional or is_fetched):
            return f"{tensor}.numel() == 0"
        if is_fetched and not found[0].children[0].text.endswith(("Input", "Output")):
            raise _GuardByHandError(f"the type of `{tensor}` is not known")
        if is_fetched and found[0].children[0].text.startswith("Multi"):
            raise _GuardByHandError(f"`{tensor}` is not one dense tensor")
        test = f"{tensor}->numel() == 0"
        return test if self._around.is_dereferenced(tensor) else f"{tensor} && {test}"

    def _is_superseded(self, tensor: str) -> bool:
        """Whether the new test holds whenever the old one does, so that the old one can go."""
        work = self._found[0]
        if "&&" in self._test(tensor) or not _only_counts(self._guard.children[0], work.tested):
            return False
        # What is copied into a view of a tensor is no larger than that tensor.
        is_copied_in = (
            self._tensors.incoming_gradients == [tensor]
            and work.tested in self._tensors.summary.outputs
            and work.empty == tensor
            and vocabulary.is_strided_copy(work.hazard.path[-1].node.text)
        )
        return is_copied_in or self._tensors.is_slice_of(tensor, work.tested)

    def _line(self, node: Node) -> int:
        return self._function.site(node).line


def _only_counts(condition: Node, tensor: str) -> bool:
    """Whether a condition tests the tensor's `numel()`, perhaps after `tensor &&`, and nothing else."""
    if (condition.kind, condition.text) == ("binary", "&&"):
        first, second = condition.children
        return (first.kind, first.text) == ("name", tensor) and _only_counts(second, tensor)
    if condition.text != "!" and condition.text not in COMPARISONS:
        return False
    operands = [each for each in condition.children if each.kind != "number"]
    return [node.text for each in operands for node in each.walk()] == ["numel", "numel", tensor]
