"""The functions of a tree that a failure points to, the one to change first."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from opvet.probe.model.failure import Failure
from opvet.probe.model.operator import without_plumbing
from opvet.probe.model.program import RESIZED, Static
from opvet.probe.model.titles import conditions_of
from opvet.probe.triage.suspects import (
    has_clear_suspect,
    is_in_broadcast_loop,
    is_indexing,
    is_python_at_fault,
    likeliest_first,
)
from opvet.registry.atlas import Atlas, Spot, op_spot, registration_spot, spot_of
from opvet.registry.delegates import Delegation, delegation, is_made_for
from opvet.registry.ops import Op
from opvet.registry.reader import Registration
from opvet.registry.routines import Routine
from opvet.source.lexer import words_in
from opvet.target.messages import is_dtype_mismatch, missing_kernel, raising_file

# The one function behind each cause that the checks know many operators to share.
_SHARED_CAUSES = {
    "broadcast": ("paddle/phi/kernels/funcs/common_shape.h", "GetBroadcastDimsArrays"),
    "integer list": ("paddle/phi/api/lib/int_array.cc", "IntArrayBase"),
    "new dtype": ("paddle/phi/api/lib/api_gen_utils.cc", "TransStride"),
}
_BROADCAST_LOOP = ("paddle/phi/kernels/funcs/elementwise_base.h", "CommonForwardBroadcastCPU")
_NO_RULE = "has no composite rule"
_MOST_KERNELS = 3
_MOST_HELPERS = 2


class _Kernel(NamedTuple):
    registration: Registration
    work: Delegation


def culprits(atlas: Atlas, failure: Failure) -> list[Spot]:
    """None at all where the tree lacks the first suspect, since the second would pass for it."""
    failure = _from_words(failure) if failure.steps is not None else failure
    cause, guilty = failure.trial.cause, likeliest_first(failure)
    if failure.is_custom or cause == "to_static":
        return []
    if cause in _SHARED_CAUSES:
        return _spots([atlas.defined_in(*_SHARED_CAUSES[cause])])
    if is_in_broadcast_loop(failure):
        return _spots([atlas.defined_in(*_BROADCAST_LOOP)])
    if kernel := missing_kernel(failure.happened):
        return _missing_dtype(atlas, failure, kernel)
    if failure.fault.startswith(_NO_RULE):
        return [op_spot(op) for op in map(atlas.op, guilty) if op]
    if failure.is_decomposed:
        return _composite_rules(atlas, failure, guilty) if _has_clear_rule(failure) else []
    if _is_about_binding(failure):
        binding = _spots([atlas.binding(failure.method or _usual_method(failure))])
        return binding and [*binding, *_raisers(atlas, failure)[:1], *_kernels(atlas, failure, guilty)]
    # An older run has not recorded the Python function that would come first.
    if not guilty or (not failure.places and is_python_at_fault(failure, failure.launched)):
        return []
    if _is_about_inference(atlas, failure, guilty[0]):
        op = atlas.op(guilty[0]) if has_clear_suspect(failure) or failure.stack else None
        return [*_inference(atlas, failure, op), op_spot(op)] if op else []
    if amp := failure.trial.program.amp:
        return _under_amp(atlas, failure, guilty, amp.dtype)
    if not failure.is_death and failure.in_backward and not any("_grad" in name for name in guilty):
        raisers = _kernels(atlas, failure, guilty) if failure.kind == "raises" else []
        definition = _backward_definition(atlas, failure)
        # An op has to take an empty tensor whoever passes it. Other conditions are for its caller to meet.
        is_empty = failure.trial.program.call.has_empty_input
        return [*raisers, *definition] if is_empty else [*definition, *raisers]
    return _kernels_and_guards(atlas, failure, guilty)


def _under_amp(atlas: Atlas, failure: Failure, guilty: list[str], dtype: str) -> list[Spot]:
    """Among several kernels, the one that fails has often been handed a bad tensor by another."""
    kernel = _kernel(atlas, failure, guilty[0]) if len(guilty) == 1 else None
    if kernel is None:
        return []
    spots = _kernels(atlas, failure, guilty)
    # A registration says which dtypes AMP may hand to each input.
    is_unregistered = is_dtype_mismatch(failure.happened) and dtype not in kernel.registration.dtypes
    return [registration_spot(kernel.registration), *spots] if is_unregistered else spots


def _kernels_and_guards(atlas: Atlas, failure: Failure, guilty: list[str]) -> list[Spot]:
    """With what should have kept such input from the kernel."""
    if not (spots := _kernels(atlas, failure, guilty)):
        return []
    if failure.case.check.rule == "unused-output" and failure.kind != "wrong":
        # Without zeros the kernel gets a null reference, which it cannot test.
        return [*filter(None, [atlas.zero_filling(guilty[0])]), *spots]
    is_resized = "mismatch" in conditions_of(failure)
    kernel = guilty[0].removesuffix("_grad") if is_resized else guilty[0]  # forward should have refused it
    op = atlas.op(kernel) if is_resized or failure.has_wrong_shape else None
    if op is None:
        return spots
    # Sizes that do not match are for the op's own shape inference to refuse.
    is_mismatch = is_resized and len(op.inputs) > 1 and is_made_for(op.infer_function, op.name)
    inference = _inference(atlas, failure, op)[:1]
    return [*inference, *spots] if is_mismatch else [*spots, *inference]


def _from_words(failure: Failure) -> Failure:
    """A run of format 1 has only words for its program, and mostly the forward kernels for a gradient."""
    steps, program = failure.steps or "", failure.trial.program
    if "decomposed" in steps and "unless decomposed" not in failure.fault:
        program = replace(program, static=Static(decomposed="backward" if "backward" in steps else "all"))
    elif "static" in steps or "inferred" in steps:
        program = replace(program, static=Static(runs="static" in steps))
    stage = "run" if program.static else failure.stage
    guilty = without_plumbing(failure.guilty) or list(failure.guilty)
    if failure.in_backward or "gradient" in failure.fault or failure.fault.startswith(_NO_RULE):
        stage, guilty = "gradients", [f"{name.removesuffix('_grad')}_grad" for name in guilty]
    return replace(failure, trial=replace(failure.trial, program=program), stage=stage, guilty=tuple(guilty))


def _spots(routines: Iterable[Routine | None]) -> list[Spot]:
    return [spot_of(routine) for routine in routines if routine]


def _raisers(atlas: Atlas, failure: Failure) -> list[Spot]:
    return atlas.raisers(raising_file(failure.happened), failure.happened) if failure.kind == "raises" else []


def _with_raising_lines(atlas: Atlas, failure: Failure, spots: list[Spot]) -> list[Spot]:
    """A function that has the error's words is shown at that line."""
    raisers = {(spot.path, spot.label): spot for spot in reversed(_raisers(atlas, failure))}
    return [raisers.get((spot.path, spot.label), spot) for spot in spots]


def _missing_dtype(atlas: Atlas, failure: Failure, kernel: str) -> list[Spot]:
    """In a decomposed program, the rule might as well do without that kernel."""
    if (registration := atlas.registration(kernel)) is None:
        return []
    suffix = "_grad" if failure.in_backward else ""
    ops = [name + suffix for name in without_plumbing(failure.launched) if failure.is_decomposed]
    rules = _composite_rules(atlas, failure, ops)
    return [registration_spot(registration), *_spots([atlas.function(registration)]), *rules]


def _has_clear_rule(failure: Failure) -> bool:
    """Two ops that are left of more have each been seen to fail alone."""
    is_narrowed = len(failure.guilty) == 2 and len(without_plumbing(failure.launched)) > 2
    return is_narrowed or (len(failure.guilty) <= _MOST_KERNELS and has_clear_suspect(failure))


def _composite_rules(atlas: Atlas, failure: Failure, guilty: list[str]) -> list[Spot]:
    static, rules = failure.trial.program.static, []
    is_compound = len(without_plumbing(failure.launched)) > 1
    for kernel in guilty[:_MOST_KERNELS]:
        op = atlas.op(kernel)
        name = op.name if op else kernel
        forward = atlas.composite_rule(name.removesuffix("_grad"), backward=False)
        backward = atlas.composite_rule(name, backward=True) if name.endswith("_grad") else None
        if static and static.decomposed == "backward":
            rules.append(backward)
        else:  # a forward rule leaves no op for the backward rule to take apart
            rules.append(forward or (backward if is_compound else None))
    return _spots(rules) if rules and rules[0] else []


def _is_about_binding(failure: Failure) -> bool:
    if not failure.guilty:
        return failure.api.startswith("paddle.Tensor.")
    # Indexing works out sizes, strides and offsets by itself, and chooses the kernels that get them.
    program = failure.trial.program
    if not is_indexing(failure) or program.static:
        return False
    has_no_grad_kernel = failure.in_backward and not any("_grad" in name for name in failure.guilty)
    is_misrouted = failure.kind == "wrong" and program.call.has_empty_input
    is_laid_out_wrongly = failure.has_wrong_shape or is_misrouted or failure.trial.when == "on a view"
    is_detached = failure.fault == "gives no gradient"
    return has_no_grad_kernel or is_detached or (is_laid_out_wrongly and not failure.in_backward)


def _usual_method(failure: Failure) -> str:
    """For a run that did not record it."""
    name = failure.api.rpartition(".")[2]
    return f"_{name.strip('_')}_dygraph" if is_indexing(failure) else name


def _is_about_inference(atlas: Atlas, failure: Failure, kernel: str) -> bool:
    static = failure.trial.program.static
    is_being_built = static is not None and (not static.runs or failure.stage in ("forward", "backward"))
    has_negative_size = failure.has_wrong_shape and "-" in failure.happened
    if failure.misinferred or is_being_built or has_negative_size:
        return True
    # A kernel can call another op's inference, so the function must be this op's own, or one that it calls.
    outermost = [frame.rpartition("::")[2] for frame in failure.stack[:1] if frame.endswith("InferMeta")]
    names = outermost + [spot.label for spot in _raisers(atlas, failure) if not failure.stack]
    op = atlas.op(kernel) if names else None
    own = atlas.inference(op) if op else None
    return own is not None and not {own.name, *words_in(own.body)}.isdisjoint(names)


def _inference(atlas: Atlas, failure: Failure, op: Op) -> list[Spot]:
    function = atlas.inference(op)
    if function is None or "unchanged" in function.name.lower():  # that only copies, so the op needs another
        return []
    work = _delegation(atlas, failure, function)
    spots = _spots([work.chain[-1], *work.helpers[:_MOST_HELPERS], *work.chain[-2::-1]])
    return _with_raising_lines(atlas, failure, spots)


def _delegation(atlas: Atlas, failure: Failure, function: Routine) -> Delegation:
    call = failure.trial.program.call
    spatial_rank = len(call.tensors[0].shape) - 2 if call.tensors else 0  # after the batch and the channels
    return delegation(atlas.routines, function, is_complex=call.is_complex, rank=spatial_rank)


def _backward_definition(atlas: Atlas, failure: Failure) -> list[Spot]:
    """For a gradient that no grad kernel made: the YAML says what stands in for one, or that nothing does."""
    launched = without_plumbing(failure.launched)
    op = atlas.op(launched[0]) if len(launched) == 1 else None
    return [op_spot(atlas.op(op.backward) or op)] if op else []


def _kernels(atlas: Atlas, failure: Failure, guilty: list[str]) -> list[Spot]:
    found = [_kernel(atlas, failure, name) for name in guilty[:_MOST_KERNELS]]
    frames = {frame.rpartition("::")[2] for frame in (*failure.stack, failure.frame)}
    on_stack = [each for each in found if each and any(step.name in frames for step in each.work.chain)]
    first = next(iter(on_stack or (found if has_clear_suspect(failure) else [])), None)
    if first is None:
        return []
    primary, *others = _with_raising_lines(atlas, failure, _spots(_suspects_in(atlas, failure, first.work)))
    rest = _spots(each.work.chain[-1] for each in found if each and each is not first)
    return [primary, registration_spot(first.registration), *others, *rest]


def _kernel(atlas: Atlas, failure: Failure, name: str) -> _Kernel | None:
    program = failure.trial.program
    # Eager mode takes a stride kernel wherever there is one, for a view or not.
    strided = not program.static and dict(program.flags).get("FLAGS_use_stride_kernel", True)
    dtype = program.amp.dtype if program.amp and program.static else ""
    registration = atlas.registration(name, strided=strided, dtype=dtype)
    function = atlas.function(registration) if registration else None
    if registration is None or function is None:
        return None
    return _Kernel(registration, _delegation(atlas, failure, function))


def _suspects_in(atlas: Atlas, failure: Failure, work: Delegation) -> list[Routine]:
    worker, frames = work.chain[-1], list(_own_frames(atlas, failure, work))
    # What is frozen or unused is a null pointer, which the kernel's own function meets first.
    lacks_tensor = failure.trial.program.frozen or failure.case.check.rule == "unused-output"
    core = [work.core] if work.core and not lacks_tensor else []
    if failure.trial.program.call.has_empty_input or failure.trial.when == RESIZED:
        first = [_gate(work)]
    elif failure.kind == "wrong":
        first = [] if failure.needs_poison or failure.has_wrong_shape else core
    else:  # a helper that was inlined has no frame, and an abort has no stack
        first = frames[:1] or (core if failure.is_death else [])
    return [*first, worker, *frames, *work.helpers[:_MOST_HELPERS], work.chain[0]]


def _gate(work: Delegation) -> Routine:
    """Where Paddle turns input away before the work starts: in a kernel, and not in its helpers."""
    return ([step for step in work.chain if step.name.endswith("Kernel")] or work.chain)[-1]


def _own_frames(atlas: Atlas, failure: Failure, work: Delegation) -> Iterator[Routine]:
    """Those of the stack that are this operator's alone, the innermost first."""
    entry, worker = work.chain[0], work.chain[-1]
    for frame in reversed(failure.stack):
        name = frame.rpartition("::")[2]
        if any(name == step.name for step in work.chain):
            return
        own = atlas.routines.in_file(name, worker.file)
        if not own and is_made_for(name, entry.name):
            own = atlas.routines.seen_from(name, worker.file)
        yield from own[:1]
