"""What a failure does to a user, how likely one is to meet it, and the family of its remedy."""

from collections.abc import Sequence

from opvet.findings import Impact, Severity
from opvet.probe.model.call import is_custom
from opvet.probe.model.case import ConditionKind
from opvet.probe.model.expectations import Allocated, Present, Written
from opvet.probe.model.failure import Failure
from opvet.probe.model.titles import conditions_of
from opvet.target.messages import missing_kernel
from opvet.target.sanitizer import ADDRESS, needs_sanitizer

# How far each condition takes a call from everyday float32 training and inference. They add up.
_RARITY: dict[ConditionKind, int] = {
    "batch": 0,
    "frozen": 1,
    "unused": 1,
    "option": 2,
    "view": 2,
    "zero": 2,
    "dynamic": 2,
    "static": 2,
    "to_static": 2,
    "dtype": 3,
    "scalar": 6,
    "other": 6,
    "amp": 6,
    "empty": 6,
    "decomposed": 7,
    "complex": 8,
    "large": 12,
    "mismatch": 12,
    "unstrided": 12,
    "predictor": 1,
    "magnitude": 3,
    "tiny": 4,
    "threshold": 3,
    "long": 4,
    "mixed": 4,
    "second": 5,
    "nan": 6,
    "infinite": 6,
    "big integer": 8,
    "bad index": 8,
    "bad count": 12,
    "bad list": 12,
    "bad type": 12,
}
_UNUSUAL, _EXOTIC = 6, 12  # the rarity from which a call is no longer ordinary, and no longer merely unusual
# The first that applies. Freezing comes before emptiness, since a test for a null output mends both at once.
_FAMILIES: dict[ConditionKind, str] = {
    "bad index": "unchecked index",
    "bad count": "unchecked count",
    "bad list": "unchecked list",
    "bad type": "unchecked type",
    "nan": "NaN",
    "infinite": "infinity",
    "magnitude": "extreme magnitude",
    "tiny": "extreme magnitude",
    "threshold": "exact threshold",
    "big integer": "large integer",
    "long": "long sum",
    "mixed": "mixed dtypes",
    "predictor": "predictor",
    "second": "second gradient",
    "amp": "mixed precision",
    "unused": "unused output",
    "frozen": "frozen input",
    "mismatch": "unchecked size",
    "view": "ignored strides",
    "empty": "empty tensor",
    "large": "large size",
    "zero": "gradient at zero",
    "scalar": "0-D tensor",
    "dynamic": "dynamic shape",
    "batch": "ignored batch",
    "static": "static program",
}
_PERHAPS_INVALID = frozenset(
    {"empty", "mismatch", "large", "scalar", "to_static", "dynamic", "mixed", "nan", "infinite"}
    | {"bad index", "bad count", "bad list", "bad type"}
)


def is_fixed_by_refusal(failure: Failure) -> bool:
    """Whether Paddle may as well turn such a call away as get it right."""
    return not _PERHAPS_INVALID.isdisjoint(conditions_of(failure))


def impact_of(failure: Failure) -> Impact:
    is_bad_access = failure.happened.startswith(ADDRESS) and needs_sanitizer(failure.happened)
    if failure.overrun or is_bad_access or _is_unwritten(failure):
        return Impact.MEMORY
    if failure.is_death:
        return Impact.CRASH
    return Impact.WRONG_RESULT if failure.kind == "wrong" and failure.severity != "note" else Impact.ERROR


def _is_unwritten(failure: Failure) -> bool:
    by_filler = any(isinstance(expectation, (Written, Allocated)) for expectation in failure.trial.expect)
    return failure.needs_poison or by_filler or "uninitialised" in failure.fault  # format 1 has only words


def harm(failure: Failure, apis: Sequence[str] = ()) -> tuple[int, ...]:
    """Sorts the most harmful first: ordinary calls before exotic ones, and among them by impact.

    `apis` are those that have the same fault.
    """
    rarity = sum(_RARITY[kind] for kind in conditions_of(failure))
    rarity += min(map(_rarity_of_api, [failure.api, *apis]))
    # A missing gradient or a NaN gets noticed sooner than a plausible number.
    is_noticeable = "nan" in failure.happened or any(isinstance(e, Present) for e in failure.trial.expect)
    return (
        Severity(failure.severity).rank,
        (rarity >= _UNUSUAL) + (rarity >= _EXOTIC),
        list(Impact).index(impact_of(failure)),
        rarity + is_noticeable,
    )


def _rarity_of_api(api: str) -> int:
    """Models are made of layers and operators, less of other functions, and least of special packages."""
    module, _, name = api.rpartition(".")
    if name.endswith("__") or is_custom(api):
        return 0
    rarity = 0 if module.startswith("paddle.nn") else 3 if module in ("paddle", "paddle.Tensor") else 4
    return rarity + name.endswith("_")  # few models call an in-place form


def family_of(failure: Failure) -> str | None:
    """The name of the remedy that it shares with other findings, if there is one."""
    if failure.severity == "note":
        return "no composite rule"
    if missing_kernel(failure.happened):
        return "missing dtype"
    if any(trait.kind == "conjugate" for trait in failure.trial.traits):
        return "missing conjugate"
    conditions = conditions_of(failure)
    family = next((name for kind, name in _FAMILIES.items() if kind in conditions), None)
    if family == "empty tensor" and _is_unwritten(failure):
        return "unwritten output"
    if family is None and "complex" in conditions and failure.kind == "wrong" and failure.in_backward:
        return "complex gradient"
    return family
