"""Which layer of Paddle a failure points to, and which of its kernels."""

import re
from collections.abc import Sequence

from opvet.probe.engine.cause import LOSS_REDUCTIONS
from opvet.probe.model.call import GET_ITEM, SET_ITEM, short_name
from opvet.probe.model.failure import Failure
from opvet.probe.model.operator import without_plumbing
from opvet.probe.worker.checks.inplace import InPlace
from opvet.probe.worker.checks.large_tensor import LargeTensor
from opvet.target.messages import is_overwritten_input

# Nearly every model runs these, so beside another kernel they are seldom the one at fault.
_EVERYDAY_KERNELS = frozenset(
    {"add", "subtract", "multiply", "divide", "scale", "pow", "exp", "sqrt", "clip", "maximum", "minimum"}
    | {"sum", "mean", "mean_all", "matmul", "transpose", "expand", "flatten", "slice", "concat", "where"}
    | {"equal", "not_equal", "less_than", "greater_than", "conj", "empty"}
)


def is_about_backward(failure: Failure) -> bool:
    static = failure.trial.program.static
    if static and failure.stage == "run":  # one step runs both halves
        return static.decomposed == "backward" or bool(
            re.search("_grad|Grad", failure.happened + failure.frame)
        )
    return failure.in_backward


def is_indexing(failure: Failure) -> bool:
    return failure.api in (GET_ITEM, SET_ITEM)


def is_in_broadcast_loop(failure: Failure) -> bool:
    """Whether only a huge broadcast goes wrong. Elementwise kernels share the loop that does that."""
    check, dimensions = failure.case.check, failure.case.program.call.dimensions
    is_broadcast = isinstance(check, LargeTensor) and check.growth == "broadcast"
    # A column times a row grows alike, but only in an elementwise op does each axis go with its twin.
    is_elementwise = all(len(axes) == 2 and axes[0][1] == axes[1][1] for axes in dimensions)
    return is_broadcast and is_elementwise and failure.kind == "wrong" and not failure.in_backward


def likeliest_first(failure: Failure) -> list[str]:
    """The guilty kernels: one that is named like the API, then the unusual ones."""
    return sorted(failure.guilty, key=lambda kernel: _unlikeliness(failure, kernel))


def has_clear_suspect(failure: Failure) -> bool:
    """Whether one guilty kernel is likelier than all the others."""
    ranks = sorted(_unlikeliness(failure, kernel) for kernel in failure.guilty)
    return bool(ranks) and ranks.count(ranks[0]) == 1


def _unlikeliness(failure: Failure, kernel: str) -> tuple[bool, bool, bool]:
    api, name = short_name(failure.api).strip("_"), kernel.removesuffix("_grad")
    shared = {*api.split("_")} & {*name.split("_")}
    return name != api, is_everyday(kernel), len(shared) < 2


def has_skipped_kernel(failure: Failure, launched: Sequence[str]) -> bool:
    """Whether a wrong result comes from a shortcut that the API's Python takes, as for an empty tensor."""
    is_eager_result = failure.kind == "wrong" and failure.trial.program.is_plain and not failure.in_backward
    is_skipped = bool(failure.guilty) and set(failure.guilty).isdisjoint(launched)
    return is_eager_result and is_skipped and not is_indexing(failure)


def is_python_at_fault(failure: Failure, launched: Sequence[str], *, reads_layout: bool = False) -> bool:
    """Whether the API's own Python function is the first suspect. `launched` has its forward kernels."""
    program = failure.trial.program
    if is_indexing(failure) or failure.is_decomposed or failure.misinferred or program.amp:
        return False
    if is_overwritten_input(failure.happened) or (program.views and reads_layout):
        return True
    if program.static and failure.is_death and failure.stage == "forward":
        # No kernel has run yet. Shape inference raises, so the op was given what it cannot be built from.
        return not any(frame.endswith("InferMeta") for frame in failure.stack)
    if failure.kind != "wrong" or failure.needs_poison or program.shapes:
        return False
    if not failure.guilty:
        return not failure.method
    if is_about_backward(failure):  # Python writes no gradient, but it can put sound ones together badly
        unusual = [name for name in failure.guilty if "_grad" in name and not is_everyday(name)]
        return len(failure.guilty) > 1 and not unusual
    check = failure.case.check
    if isinstance(check, InPlace) and check.ask == "twin":
        # Twins share their kernel, so what either does around it is the difference.
        return failure.has_wrong_shape or len(launched) > 1 + program.call.on_copy
    return len(set(without_plumbing(failure.guilty)) - {*LOSS_REDUCTIONS, "sum"}) > 1


def is_everyday(kernel: str) -> bool:
    return kernel.removesuffix("_grad") in _EVERYDAY_KERNELS
