"""Which of a run's failures show one defect, whichever check or API met it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from opvet.probe.engine.cause import LOSS_REDUCTIONS, error_words, sole_kernel
from opvet.probe.model.call import family
from opvet.probe.model.case import ConditionKind
from opvet.probe.model.failure import Failure, Place
from opvet.probe.model.operator import without_plumbing
from opvet.probe.model.program import RESIZED
from opvet.probe.model.titles import conditions_of
from opvet.probe.triage.evidence import plainness
from opvet.probe.triage.harm import harm
from opvet.probe.triage.suspects import is_everyday, is_in_broadcast_loop
from opvet.probe.worker.checks import checks_by_name
from opvet.probe.worker.checks.invalid import Invalid
from opvet.probe.worker.survival import Survives

# Under each of these other code runs, so a failure with one says nothing of a failure without it.
_MODES = frozenset({"amp", "decomposed", "large", "static", "to_static", "unstrided", "predictor", "second"})
# Each of these misplaces elements, which ends in a wrong value, an error or a death as luck has it.
_ANY_SYMPTOM = frozenset({"view", "dtype", "mismatch"})
# These concern shapes and strides, for which the kernels of one API share their code.
_ABOUT_LAYOUT = frozenset({"view", "empty", "large"})
# Refusing a wrong size does not make an empty tensor work, and a static program must work undecomposed too.
_KEPT_APART = ({"invalid", "empty"}, {"static", "composite"})


@dataclass(frozen=True)
class _Profile:
    failure: Failure
    suspects: frozenset[str]
    conditions: frozenset[ConditionKind]
    symptom: tuple[str, ...]
    sharers: frozenset[str]  # where a check knows one cause to serve many kernels, those that have shown it

    @property
    def is_compound(self) -> bool:
        return len(set(without_plumbing(self.failure.launched))) > 1


def defects_among(
    failures: Mapping[str, Failure], others: Mapping[str, Iterable[Failure]]
) -> list[list[str]]:
    """Each defect's causes, the most direct first. A cause has one failure that shows it, and `others`."""
    profiles = {key: _profile(failure, others[key]) for key, failure in failures.items()}
    defects: list[list[str]] = []

    def explaining_first(key: str) -> tuple[object, ...]:
        """Only those with the fewest suspects can explain others."""
        return failures[key].case.check.yields_lead, len(profiles[key].suspects), plainness(failures[key])

    for key in sorted(profiles, key=explaining_first):
        for defect in defects:
            rules = {failures[cause].case.check.rule for cause in (key, *defect)}
            if any(pair <= rules for pair in _KEPT_APART):
                continue
            if any(_explains(profiles[known], profiles[key]) for known in defect):
                defect.append(key)
                break
        else:
            defects.append([key])
    return [sorted(defect, key=lambda key: _directness(profiles[key])) for defect in defects]


def _directness(profile: _Profile) -> tuple[object, ...]:
    failure = profile.failure
    severity, *likelihood = harm(failure)
    return (
        severity,
        failure.trial.aids is None,
        failure.trial.when == RESIZED,
        failure.case.check.yields_lead,
        isinstance(failure.case.check, Survives),
        family(failure.api) not in failure.launched,
        0 if _python_culprits(failure) else len(profile.suspects),
        len(set(without_plumbing(failure.launched))),
        len(failure.case.program.call.tensors) if profile.is_compound else 0,
        failure.trial.program.static is not None,
        likelihood,
        checks_by_name()[failure.case.check.rule].rank,
        plainness(failure),
    )


def _profile(failure: Failure, others: Iterable[Failure]) -> _Profile:
    conditions = set(conditions_of(failure)) - {"option", "batch"}
    if "mismatch" in conditions:  # zero is then one wrong size among others
        conditions.discard("empty")
    if isinstance(failure.case.check, Invalid):
        conditions = _of_misuse(conditions)
    # What overflows on a huge value does on an infinity, and what dies of one non-finite value dies of any.
    if conditions & ({"magnitude", "nan"} if failure.is_death else {"magnitude"}):
        conditions = conditions - {"magnitude", "nan"} | {"infinite"}
    if "complex" in conditions and failure.is_death:  # it is the size of an element that matters
        conditions = conditions - {"complex"} | {"dtype"}
    suspects = set(without_plumbing(failure.guilty)) or set(failure.guilty)
    working = {name for name in suspects if name.removesuffix("_grad") not in LOSS_REDUCTIONS}
    fault = re.sub(r" (when|unless) decomposed", "", failure.fault)
    fault = re.sub(r"another (result|gradient) than PyTorch", r"a wrong \1", fault)
    symptom = (fault, error_words(failure.happened) if failure.kind == "raises" else "")
    sharers = frozenset(filter(None, map(sole_kernel, others if failure.trial.cause else ())))
    return _Profile(failure, frozenset(working or suspects), frozenset(conditions), symptom, sharers)


def _of_misuse(conditions: set[ConditionKind]) -> set[ConditionKind]:
    """Rank 0 is the 0-D condition of any check, and a list of a wrong type ends as one of a wrong length."""
    if "scalar" in conditions:
        return {"scalar"}
    return {"bad list" if kind == "bad type" else kind for kind in conditions - {"frozen", "complex"}}


def _explains(known: _Profile, other: _Profile) -> bool:
    """Whether mending `known` should mend `other` too."""
    first, second = known.failure, other.failure
    if "note" in (first.severity, second.severity) or first.steps is not None:
        return False  # format 1 does not say enough
    if not (first.is_death or second.is_death) and (first.trial.cause or second.trial.cause):
        return first.trial.cause == second.trial.cause or _is_above_shared_cause(other, known)
    if _mode(known) != _mode(other):
        return False
    if known.conditions == other.conditions and _python_culprits(first) & _python_culprits(second):
        return True
    if first.in_backward != second.in_backward:
        return False
    is_one_api = family(first.api) == family(second.api)
    # A user's op is its own first suspect, whichever kernels it launches.
    if not is_one_api and (first.is_custom or second.is_custom):
        return False
    if first.is_custom and first.needs_poison and second.needs_poison:
        return known.conditions == other.conditions  # the reference, too, sees what was never written
    if is_in_broadcast_loop(first) and is_in_broadcast_loop(second):
        return True
    if not is_one_api and _needs_its_own_input(other, known):
        return False
    is_above = _is_above(other, known) or (is_one_api and known.suspects == other.suspects)
    if is_above and is_one_api and (_is_one_more_size(known, other) or _is_one_more_size(other, known)):
        return True
    if is_above and _dies_with_less(known, other):
        return True
    if known.conditions != other.conditions:
        return is_above and known.symptom == other.symptom and _brings_its_own_condition(other, known)
    if known.symptom != other.symptom:
        # An empty tensor trips whichever check comes first, and one early return avoids them all.
        is_one_guard = "empty" in known.conditions and first.fault == second.fault
        return is_above and is_one_api and (is_one_guard or bool(known.conditions & _ANY_SYMPTOM))
    return is_above or _are_twins(known, other, is_one_api)


def _python_culprits(failure: Failure) -> set[Place]:
    """A user's op has its function as a place whatever is at fault, so only Paddle's own count."""
    return {place for place in failure.places if not failure.is_custom and place.seen_by == "definition"}


def _mode(profile: _Profile) -> tuple[object, ...]:
    static = profile.failure.trial.program.static
    if "large" in profile.conditions:
        return "large", static is None
    return profile.conditions & _MODES, static.decomposed if static else ""


def _is_above(other: _Profile, known: _Profile) -> bool:
    """Whether `other` runs the kernels that `known` shows to be faulty, with the options that this takes."""
    options = {trait.name for trait in known.failure.trial.traits if trait.kind == "option"}
    is_called_alike = options <= other.failure.case.program.call.kwargs.keys()
    # An error or a death names its kernel. A wrong value could come from any of them.
    is_certain = other.failure.kind != "wrong" or len(other.suspects) == 1
    return bool(known.suspects) and known.suspects <= other.suspects and (is_called_alike or is_certain)


def _is_above_shared_cause(other: _Profile, known: _Profile) -> bool:
    is_alike = (known.conditions, known.symptom) == (other.conditions, other.symptom)
    launches_sharer = not known.sharers.isdisjoint(other.failure.launched)
    return is_alike and other.is_compound and launches_sharer and not other.failure.trial.cause


def _is_one_more_size(unchecked: _Profile, emptied: _Profile) -> bool:
    """Where a kernel does not check that its inputs fit together, an empty one is just another misfit."""
    if unchecked.failure.trial.when != RESIZED or emptied.conditions != {"empty"}:
        return False
    full, empty = emptied.failure.case.program.call.tensors, emptied.failure.trial.program.call.tensors
    # A size that a tensor has lost, and that another tensor still has.
    pairs = zip(full, empty, strict=True)
    lost = {size for before, after in pairs for size in before.shape if size not in after.shape}
    return any(spec.size and lost.intersection(spec.shape) for spec in empty)


def _needs_its_own_input(other: _Profile, known: _Profile) -> bool:
    """Whether a kernel that `other` launches goes wrong only on what its own API hands it."""
    first, second = known.failure, other.failure
    if second.kind != "wrong" or not second.case.check.yields_lead or not known.suspects < other.suspects:
        return False
    if "dynamic" in other.conditions:  # Python that reads a size of -1 hands it to an everyday kernel
        return all(map(is_everyday, known.suspects))
    return first.trial.when != second.trial.when


def _dies_with_less(known: _Profile, other: _Profile) -> bool:
    """A spoiled argument is beside the point where the same frame dies on a valid call."""
    first, second = known.failure, other.failure
    is_same_death = first.is_death and second.is_death and first.frame and first.frame == second.frame
    return bool(is_same_death and second.trial.condition) and not known.conditions


def _brings_its_own_condition(other: _Profile, known: _Profile) -> bool:
    """Python code can freeze an operand or drop an output by itself."""
    extra = known.conditions ^ other.conditions
    if other.failure.kind == "wrong":
        # An in-place op is judged by its twin, and freezing may only be what tells the two apart.
        return extra == {"frozen"} and other.failure.case.check.rule == "inplace"
    return other.is_compound and other.conditions < known.conditions and extra <= {"frozen", "unused"}


def _are_twins(known: _Profile, other: _Profile, is_one_api: bool) -> bool:
    """Kernels that differ only in their number of dimensions or in min and max, or an API's like kernels."""
    if is_one_api and len(known.suspects) == 1 and known.conditions & _ABOUT_LAYOUT:
        return any(_words(first) & _words(second) for first in known.suspects for second in other.suspects)
    stems = set(map(_stem, known.suspects))
    return known.suspects != other.suspects and stems == set(map(_stem, other.suspects))


def _words(kernel: str) -> set[str]:
    return set(kernel.split("_")) - {"grad", "with"}


def _stem(kernel: str) -> str:
    return re.sub(r"[123]d|min|max", "*", kernel.removeprefix("depthwise_"))
