"""What an op's shape inference establishes before its kernel runs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from opvet.audit.empty.declared import is_output
from opvet.audit.empty.origins import CONSTANT, CUT, MARKS, OPEN, PADDED, SETTING, ShapeOrigins
from opvet.audit.empty.refusals import summarize_inference
from opvet.audit.empty.values import ANY_AXIS, NOTHING, WHOLE, Extent, Extents
from opvet.audit.operators import OpCatalog
from opvet.registry.ops import Op
from opvet.source.function import Function

_ANY_TENSOR = re.compile(r"Tensor|SelectedRows")
# No gradient has a higher order. The limit matters when a broken YAML's `forward:` fields form a circle.
_HIGHEST_ORDER = 4


@dataclass(frozen=True)
class Inference:
    """What is known of one op's tensors. Tensors of one shape, such as `x` and `x_grad`, share a subject."""

    subjects: dict[str, str] = field(default_factory=dict)  # by the tensor's name
    refused: Extents = NOTHING
    origins: dict[str, Extents] = field(default_factory=dict)  # of the outputs that have a shape of their own
    axes_read: Extents = NOTHING
    same_size: frozenset[frozenset[str]] = frozenset()
    optional_to_fill: frozenset[str] = frozenset()  # outputs that are an input in place, or only for backward

    def refuses(self, extent: Extent) -> bool:
        """Whether this size of one of the kernel's tensors is never zero."""
        subject = self.subjects.get(extent.owner)
        return subject is not None and self._is_nonzero(Extent(subject, extent.axis))

    def refuses_some_axis(self, tensor: str) -> bool:
        """Whether it checks an axis that an attribute picks, which may or may not be the one in question."""
        return Extent(self.subjects.get(tensor, ""), ANY_AXIS) in self.refused

    def can_be_empty_alone(self, empty: str, other: str) -> bool | None:
        """Whether `empty` can have no elements while `other` has some. None if the shapes do not tell."""
        if empty not in self.subjects or other not in self.subjects:
            return None
        one, full = self.subjects[empty], self.subjects[other]
        if one == full or frozenset({one, full}) in self.same_size or self._is_nonzero(Extent(one)):
            return False
        if one in self.origins:
            return None if full in self.origins else self._result_can_be_empty(self.origins[one], full)
        return self._result_outlasts(self.origins[full], one) if full in self.origins else None

    def have_one_size(self, one: str, other: str) -> bool:
        if one not in self.subjects or other not in self.subjects:
            return False
        subjects = frozenset({self.subjects[one], self.subjects[other]})
        return len(subjects) == 1 or subjects in self.same_size

    def has_fixed_size(self, output: str) -> bool:
        return self.origins.get(self.subjects.get(output, ""), NOTHING) == {CONSTANT}

    def _is_nonzero(self, extent: Extent) -> bool:
        if origins := self.origins.get(extent.owner):
            return not origins & {SETTING, OPEN} and all(map(self._is_refused, origins - MARKS))
        return self._is_refused(extent)

    def _is_refused(self, extent: Extent) -> bool:
        alike = {extent.owner}.union(*(pair for pair in self.same_size if extent.owner in pair))
        is_named_axis = extent.axis != ANY_AXIS and extent in self.refused
        return is_named_axis or any(Extent(name) in self.refused for name in alike)

    def _result_can_be_empty(self, origins: Extents, full: str) -> bool | None:
        """Whether a result can be empty while the input `full` is not."""
        others = [each for each in origins - MARKS if each.owner != full and not self._is_refused(each)]
        if origins - {CONSTANT} == {OPEN}:  # a selection, whose size depends on the data
            return True
        # An input that inference never reads may still have to match another, so that proves nothing.
        if origins & {SETTING, OPEN} or all(each.owner != full for each in origins):
            return None
        return any(frozenset({each.owner, full}) not in self.same_size for each in others)

    def _result_outlasts(self, origins: Extents, empty: str) -> bool | None:
        """Whether a result can have elements while the input `empty` has none."""
        taken = {each for each in origins if each.owner == empty}
        if origins == {CONSTANT} or (taken and PADDED in origins):
            return True
        if Extent(empty, CUT) in taken and SETTING not in origins and Extent(empty, "-1") not in self.refused:
            return True
        if not taken or not all(each.axis.isdecimal() for each in taken):
            return None
        left_out = {each for each in self.axes_read - taken if each.owner == empty and each.axis.isdecimal()}
        return True if left_out - self.refused else None


def inferences(function: Function, catalog: OpCatalog) -> list[Inference]:
    """One for each op that the function is the kernel of, under the names that the function gives."""
    found = []
    for op in catalog.ops_of(function):
        names = _yaml_names(function, op.kernel_inputs, op.outputs)
        # An op whose name ends in `_` has only the in-place form.
        spare = {*op.intermediates, *(op.in_place_outputs if op.name.endswith("_") else ())}
        found += [
            replace(
                known,
                subjects={own: known.subjects[name] for own, name in names.items()},
                optional_to_fill=frozenset(own for own, name in names.items() if name in spare),
            )
            for known in (_of_op(op, catalog, 0) if names else ())
        ]
    return found


def _of_op(op: Op, catalog: OpCatalog, order: int) -> Iterator[Inference]:
    """A backward op runs only after its forward op, so that one's inference holds for it too."""
    forward_ops = [
        forward
        for forward in (catalog.forward_ops(op) if op.forward and order < _HIGHEST_ORDER else ())
        if len(op.forward_tensors) == len(forward.inputs) + len(forward.outputs)
    ]
    if not forward_ops:
        yield _with_own(op, Inference(), catalog)
    for forward in forward_ops:
        for known in _of_op(forward, catalog, order + 1):
            subjects: dict[str, str] = {}
            for name, theirs in zip(op.forward_tensors, (*forward.inputs, *forward.outputs), strict=True):
                subjects |= dict.fromkeys([f"{name}_grad", f"grad_{name}", name], known.subjects[theirs])
            yield _with_own(op, replace(known, subjects=subjects), catalog)


def _with_own(op: Op, known: Inference, catalog: OpCatalog) -> Inference:
    """Add what the op's own inference function says."""
    subjects = {name: f"{op.name}.{name}" for name in (*op.inputs, *op.outputs)} | known.subjects
    function = catalog.inference(op.infer_function)
    names = _yaml_names(function, op.infer_inputs, op.outputs) if function else {}
    if function is None or not names:
        return replace(known, subjects=subjects)

    def renamed(extents: Extents) -> Extents:
        kept = (Extent(subjects[names[each.owner]], each.axis) for each in extents if each.owner in names)
        return frozenset(kept) | (extents & MARKS)

    summary, shapes = (
        summarize_inference(function, catalog.inference),
        ShapeOrigins(function, catalog.inference),
    )
    origins = dict(known.origins)
    for output, sources in shapes.of_output.items():
        if output in names and names[output] not in known.subjects:
            first, *others = renamed(sources) or {SETTING}
            if not others and first.axis == WHOLE and first not in MARKS:
                subjects[names[output]] = first.owner
            else:
                origins[subjects[names[output]]] = frozenset({first, *others})
    pairs = {frozenset(subjects[names[name]] for name in pair if name in names) for pair in summary.same_size}
    refused = known.refused | renamed(summary.enforced)
    read = known.axes_read | renamed(frozenset(shapes.axes_read))
    return Inference(subjects, refused, origins, read, known.same_size | pairs)


def _yaml_names(function: Function, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> dict[str, str]:
    """The YAML's name for each tensor parameter, by position. None at all if the two do not match up."""
    tensors = [
        (parameter.text, is_output(declared))
        for parameter in function.parameters
        if (declared := parameter.type) and _ANY_TENSOR.search(" ".join((declared.name, *declared.arguments)))
    ]
    if [is_out for _, is_out in tensors] != [False] * len(inputs) + [True] * len(outputs):
        return {}
    return {own: name for (own, _), name in zip(tensors, (*inputs, *outputs), strict=True)}
