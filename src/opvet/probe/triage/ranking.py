"""A run's defects, in the order of harm, each with a title of its own."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from opvet.probe.model.failure import Failure
from opvet.probe.model.source import describe, expression
from opvet.probe.model.titles import gradient_words, title_of
from opvet.probe.triage.defects import defects_among
from opvet.probe.triage.harm import harm, impact_of


@dataclass(frozen=True)
class Defect:
    title: str
    causes: list[str]  # the first shows it best


def ranked_defects(
    failures: Mapping[str, Failure],
    others: Mapping[str, Iterable[Failure]],
    apis: Mapping[str, Sequence[str]],
) -> list[Defect]:
    """Each mapping is by cause: the failure that shows it, its other failures, and its APIs."""
    groups = defects_among(failures, others)
    titles = _distinct_titles({causes[0]: failures[causes[0]] for causes in groups})

    def rank(defect: Defect) -> tuple[object, ...]:
        reached = sorted({api for cause in defect.causes for api in apis[cause]})
        parts = [failures[cause] for cause in defect.causes]
        worst = min(harm(part, reached) for part in parts if impact_of(part) is impact_of(parts[0]))
        return worst, -len(reached), defect.title

    return sorted((Defect(titles[causes[0]], causes) for causes in groups), key=rank)


def _distinct_titles(failures: Mapping[str, Failure]) -> dict[str, str]:
    """Titles that would be alike but for their signal get the first words that tell them apart."""
    alike: dict[str, list[str]] = defaultdict(list)
    for cause, failure in failures.items():
        alike[title_of(replace(failure, happened=""))].append(cause)
    titles = {}
    for causes in alike.values():
        choices = [[words(failures[cause]) for cause in causes] for words in _DISTINCTIONS]
        choices.append([f"case {cause[:8]}" for cause in causes])
        chosen = next(choice for choice in choices if len(set(choice)) == len(causes))
        for cause, distinction in zip(causes, chosen, strict=True):
            titles[cause] = title_of(failures[cause], distinction)
    return titles


def _subscript_words(failure: Failure) -> str:
    call = failure.trial.program.call
    names = [spec.name for spec in call.tensors]
    return f"as in {expression(call, names, str)}" if call.is_subscript else ""


_DISTINCTIONS: tuple[Callable[[Failure], str], ...] = (
    _subscript_words,  # also for a title that is alone, since each kind of index takes its own path
    gradient_words,
    lambda failure: f"in {failure.guilty[0]}" if len(failure.guilty) == 1 else "",
    lambda failure: f"as in {describe(failure.trial.program.call)}",
    lambda failure: f"under the {failure.case.check.rule} check",
)
