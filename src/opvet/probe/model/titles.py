"""The conditions that a shrunk failure needs, and the title that names them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from opvet.probe.model.call import Call, short_name
from opvet.probe.model.case import ConditionKind
from opvet.probe.model.failure import Failure
from opvet.probe.model.program import RESIZED, Program
from opvet.probe.model.source import listed, literal

Conditions = dict[ConditionKind, str]  # each with its words, which are empty where they would add nothing

# How a check's own words, `Trial.when`, tell which condition they are about.
_KEYWORDS: dict[str, ConditionKind] = {
    "AMP": "amp",
    "for complex": "complex",
    "float": "dtype",
    "dynamic": "dynamic",
    "empty": "empty",
    "frozen": "frozen",
    "2^31": "large",
    RESIZED: "mismatch",
    "to_static": "to_static",
    "stride kernels off": "unstrided",
    "unused": "unused",
    "view": "view",
    "at zero": "zero",
}
_MOST_OPTIONS_NAMED = 2


def title_of(failure: Failure, distinction: str = "") -> str:
    """`distinction` tells it from the titles of other findings."""
    said = conditions_of(failure).values() if failure.steps is None else [failure.trial.when]
    said = [] if failure.severity == "note" else said  # a note is about the op, whatever the call
    phrases = sorted(filter(None, said), key=lambda words: words.startswith("when "))
    if not phrases and len(failure.trial.program.wrt) > 1:
        phrases += filter(None, [gradient_words(failure)])
    title = f"{short_name(failure.api) if failure.is_custom else failure.api} {failure.fault}"
    if links := failure.case.program.call.apis[1:]:
        phrases.insert(0, f"after {listed([short_name(api) for api in reversed(links)])}")
    last_opening = "when" if failure.fault.endswith("when decomposed") else ""
    for phrase in phrases:
        opening, _, rest = phrase.partition(" ")
        title += f" and {rest}" if opening == last_opening else f" {phrase}"
        last_opening = opening
    title += f", {distinction}" if distinction else ""
    title += "" if failure.recurs else " after other calls, and not alone"
    return title + (f" ({failure.happened})" if failure.kind == "signal" else "")


def conditions_of(failure: Failure) -> Conditions:
    """Shrinking has taken away what the failure can do without, so what its program has left matters."""
    program, when = failure.trial.program, failure.trial.when
    said: ConditionKind = next((kind for keyword, kind in _KEYWORDS.items() if keyword in when), "other")
    said = failure.trial.condition or said
    conditions: Conditions = {said: when} if when or failure.trial.condition else {}
    conditions.update(_of_inputs(program))
    conditions.update(_of_mode(failure))
    for trait in failure.trial.traits:
        if trait.kind == "dtype":
            conditions["dtype"] = f"for {trait.name}"
        elif trait.kind == "batch":
            conditions["batch"] = "for a batch"
    if zeroed := [trait.name for trait in failure.trial.traits if trait.kind == "zero"]:
        conditions["zero"] = f"when {_owned(zeroed)} {'have' if _is_plural(zeroed) else 'has'} a zero"
    if options := [trait.name for trait in failure.trial.traits if trait.kind == "option"]:
        conditions["option"] = _option_words(failure.case.program.call, options)
    if "empty" in conditions and _sizes_disagree(program.call):
        conditions.setdefault("mismatch", "")
    return conditions


def _of_inputs(program: Program) -> Iterator[tuple[ConditionKind, str]]:
    call = program.call
    names = [spec.name for spec in call.tensors]
    if empty := [i for i, spec in enumerate(call.tensors) if spec.size == 0]:
        yield "empty", "on an empty tensor" if 0 in empty else f"on empty {listed([names[i] for i in empty])}"
    if viewed := [i for i, _ in program.views]:
        yield "view", "on a view" if 0 in viewed else _clause([names[viewed[0]]], "a view")
    if call.tensors and not call.tensors[0].shape:
        yield "scalar", "on a 0-D tensor"
    if call.is_complex:
        yield "complex", "for complex input"
    if program.frozen:
        yield "frozen", _clause([names[i] for i in program.frozen], "frozen")


def _of_mode(failure: Failure) -> Iterator[tuple[ConditionKind, str]]:
    program = failure.trial.program
    if program.amp:
        yield "amp", f"under AMP {program.amp.level} {program.amp.dtype}"
    elif program.static and not (program.shapes or program.deployment):
        # A wrong value's fault says whether it is decomposed, and a note is about the op in any mode.
        is_said = "decomposed" in failure.fault or failure.severity == "note"
        if program.static.decomposed:
            yield "decomposed", "" if is_said else "when decomposed"
        elif not is_said:
            yield "static", "" if program.static.dynamic or program.static.unknown else "as a static program"


def _clause(names: list[str], state: str) -> str:
    return f"when {subject_words(names)} {state}"


def subject_words(names: list[str]) -> str:
    """Such as "its weight is"."""
    return f"{_owned(names)} {'are' if _is_plural(names) else 'is'}"


def _is_plural(names: list[str]) -> bool:
    """As "boxes" is, and "bias" or "axis" is not."""
    return len(names) > 1 or bool(re.search("[^ais]s$", names[0]))


def gradient_words(failure: Failure) -> str:
    """Whose gradient is wrong, if one is."""
    subjects = [each.subject for each in failure.trial.expect if each.subject.kind == "gradient"]
    if not subjects or failure.severity == "note":
        return ""
    return f"for {_owned([failure.trial.program.call.tensors[subjects[0].index].name])}"


def _owned(names: list[str]) -> str:
    """Inputs as a sentence names them: "its weight", but "x"."""
    return f"its {listed(names)}" if len(names[0]) > 2 else listed(names)


def _option_words(call: Call, names: list[str]) -> str:
    """The later an option comes, the fewer calls set it, so the more it says."""
    chosen = names[-_MOST_OPTIONS_NAMED:]
    return "with " + listed([f"{name}={literal(call.kwargs[name]).replace('np.', '')}" for name in chosen])


def _sizes_disagree(call: Call) -> bool:
    return any(len({call.tensors[i].shape[axis] for i, axis in axes}) > 1 for axes in call.dimensions)
