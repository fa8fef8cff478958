"""Walk a file's functions, and gather what is found into one `Overflow` for each cause."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from opvet.audit.api import TEST_CODE, Function, Unit
from opvet.audit.int32 import callees, calls, expressions, lambdas, launches, names, statements
from opvet.audit.int32.bounds import Scale, keys_of
from opvet.audit.int32.frame import Answers, Frame, Walk
from opvet.audit.int32.hazards import ARGUMENT, LOOP, PRODUCT, Hazard
from opvet.audit.int32.paths import Paths
from opvet.audit.int32.severity import Grade, grade
from opvet.audit.int32.values import Value
from opvet.audit.int32.vocabulary import Vocabulary, vocabulary
from opvet.source.syntax import Node

# A test makes its own tensors, so their sizes are fixed.
_UNIT_TEST = re.compile(r"(?:TYPED_)?TEST(?:_[FP]|_CASE)?")
_EVALUATORS: dict[str, Callable[[Frame, Node], Value]] = {
    "name": names.free_name,
    "number": expressions.number,
    "string": expressions.nothing,
    "empty": expressions.nothing,
    "other": calls.other,
    "member": names.member,
    "call": calls.call,
    "launch": launches.launch,
    "index": expressions.index,
    "unary": expressions.unary,
    "binary": expressions.binary,
    "assign": expressions.assign,
    "ternary": expressions.ternary,
    "cast": expressions.cast,
    "sizeof": expressions.sizeof,
    "list": calls.items,
    "lambda": lambdas.written,
    "decl": statements.declaration,
    "alias": statements.alias,
    "block": statements.block,
    "if": statements.branch,
    "for": statements.loop,
    "foreach": statements.loop,
    "switch": statements.switch,
    "try": statements.attempt,
    "return": statements.returning,
    "jump": statements.jump,
}


@dataclass
class Overflow:
    """One cause: a hazard, and others of its kind that the same change would mend."""

    lead: Hazard
    grade: Grade
    root: Function  # where the walk that found it began
    others: list[Hazard] = field(default_factory=list)

    @property
    def hazards(self) -> list[Hazard]:
        return [self.lead, *self.others]

    @property
    def causes(self) -> list[Hazard]:
        """The lesser findings that it stands for. Left as they are, they would be reported in its place."""
        found = (cause for hazard in self.hazards for cause in hazard.causes if cause.is_finding)
        return [cause for cause in dict.fromkeys(found) if cause not in self.hazards]


def analyse(unit: Unit) -> list[Overflow]:
    overflows: list[Overflow] = []
    words = vocabulary(tuple(unit.config.sizes.items()))
    answers = Answers()
    for function in _roots(unit, words):
        walk = Walk(unit, words, answers, _EVALUATORS, Paths)
        with unit.contained(function):
            callees.run_alone(walk, function)
            overflows += _causes(walk, function)
    # A step that wraps near the limit is no second defect in a counter that must be widened anyway.
    chained = {node for each in overflows if not each.lead.near_limit for node in each.lead.slots}
    return [each for each in overflows if not each.lead.near_limit or chained.isdisjoint(each.lead.slots)]


def _roots(unit: Unit, words: Vocabulary) -> Iterator[Function]:
    """Callers come after callees in a file. Taking them first spares a walk of each callee by itself."""
    is_header = unit.scope.file.is_header
    functions = _without_tests(unit, words)
    waiting = []
    for function in reversed(functions):
        if callees.key_of(function) in unit.followed and (function.on_device or not is_header):
            waiting.append(function)
        else:
            yield function
    yield from (function for function in waiting if callees.key_of(function) in unit.unfollowed)
    yield from unit.scope.kernel_macros


def _without_tests(unit: Unit, words: Vocabulary) -> list[Function]:
    """The file's functions, less those of its tests, which are listed as not checked."""
    functions = unit.scope.functions
    tests = [function for function in functions if not function.head and _UNIT_TEST.fullmatch(function.name)]
    if tests and words.is_test_file(unit.scope.file.path):
        # The rest of such a file is the tests' helpers.
        unit.unread.append((functions[0].lines[0], max(each.lines[1] for each in functions), TEST_CODE))
        return []
    unit.unread += [(*test.lines, TEST_CODE) for test in tests]
    return [function for function in functions if function not in tests]


def _causes(walk: Walk, root: Function) -> list[Overflow]:
    found = [hazard for hazard in walk.hazards.values() if hazard.is_finding]
    held = {
        hazard.function for hazard in walk.hazards.values() if hazard.excused and hazard.value.is_thread_index
    }
    # Where one thread index is held to a bound that fits, the grid is no larger than that.
    found = [hazard for hazard in found if not (hazard.is_thread_index and hazard.function in held)]
    grades = {hazard: grade(hazard, walk) for hazard in found}
    ranks = {hazard: each.severity.rank for hazard, each in grades.items()}
    absorbed = {
        cause
        for hazard in found
        if hazard.rule in walk.unit.rules
        for cause in hazard.causes
        if ranks.get(cause, 0) >= ranks[hazard] and not cause.is_grave and hazard not in cause.causes
    }
    overflows: list[Overflow] = []
    groups: dict[object, list[Overflow]] = {}
    for hazard in sorted(found, key=lambda each: (ranks[each], each.node.start)):
        if hazard in absorbed:
            continue
        kin = groups.setdefault((hazard.function, hazard.rule), [])
        if group := next((each for each in kin[-20:] if _same_cause(each, hazard)), None):
            group.others.append(hazard)
        else:
            kin.append(Overflow(hazard, grades[hazard], root))
            overflows.append(kin[-1])
    return overflows


def _same_cause(group: Overflow, hazard: Hazard) -> bool:
    lead = group.lead
    if hazard.rule == ARGUMENT:
        # One callee, or one struct, whose sizes are all `int`.
        return _recipient(lead) is not None and _recipient(lead) == _recipient(hazard)
    if hazard.rule == PRODUCT and (hazard.function.on_device or (lead.value.varies and hazard.value.varies)):
        return any(_keys(hazard) & _keys(each) for each in (lead, *group.others[:20]))
    same_size = (
        keys_of(lead.value.atoms) == keys_of(hazard.value.atoms) and lead.near_limit == hazard.near_limit
    )
    return same_size and (hazard.rule == LOOP or lead.subject == hazard.subject)


def _recipient(hazard: Hazard) -> object:
    slot = next(iter(hazard.slots.values()), None)
    return slot and (slot.where if slot.role == "parameter" else slot.where.declaration.owner)


def _keys(hazard: Hazard) -> set[str]:
    return {atom.key for atom in hazard.value.atoms if atom.kind is not Scale.VAGUE}
