"""What must fit 32 bits for one launch to use them, and what must fit in any case."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from opvet.audit import idioms
from opvet.audit.dispatch.ceilings import Ceilings
from opvet.audit.dispatch.launcher import Launcher
from opvet.audit.dispatch.margins import MarginFinder
from opvet.audit.dispatch.offsets import Offset, offsets_of
from opvet.audit.dispatch.polynomial import Polynomial, largest
from opvet.audit.widening.body import Body, encloses
from opvet.audit.widening.draft import Unsafe
from opvet.audit.widening.types import constant_value
from opvet.source.function import Function
from opvet.source.syntax import Node

_NULL = ("nullptr", "NULL")
_READS_STRIDES = re.compile(r"(?:\.|->)(?:sym_)?strides?\(")


@dataclass
class LaunchCounts:
    counts: list[Polynomial] = field(default_factory=list)
    steps: list[Polynomial] = field(default_factory=list)  # by which a counter may pass its count
    factor: int = 1  # by which the counts are multiplied
    required: list[tuple[Polynomial, str]] = field(default_factory=list)  # each with what takes it


class CountFinder:
    def __init__(self, launcher: Launcher, launch: Node, kernel: Function, offset_sources: set[Node]) -> None:
        self._launcher, self._plan = launcher, launcher.plan
        self._launch, self._kernel = launch, kernel
        self._offset_sources = offset_sources
        self._ceilings = Ceilings(launcher, launch, kernel)
        self._found = LaunchCounts()

    def find(self) -> LaunchCounts:
        plan, found, reached = self._plan, self._found, self._plan.reach[self._kernel]
        for parameter, argument in zip(self._kernel.parameters, self._launch.call_arguments, strict=False):
            is_wide = plan.types.of(plan.sight.body(self._kernel), parameter).is_wide
            if parameter in plan.variables or (is_wide and parameter in self._offset_sources):
                found.counts.append(self._launcher.value(argument))
        margins = MarginFinder(plan, self._ceilings)
        for function in reached:
            margins.add(plan.sight.body(function))
        found.counts += margins.found.counts
        found.steps, found.factor = margins.found.steps, margins.found.factor
        offsets = [each for each in offsets_of(plan, self._kernel) if plan.is_large(each.body, each.value)]
        reaches = [bound for offset in offsets for bound in self._reach_of(offset)]
        for product, body in plan.products.items():
            if body.function in reached and product in plan.other_products:
                found.counts += filter(None, [self._ceilings.of(body, product)])
        for body, value, taker in plan.interfaces.values():
            if body.function in reached and not self._is_switched_off(body, value):
                found.required += [
                    (bound, taker) for bound in self._bounds_of_interface(body, value, reaches)
                ]
        found.steps = largest(found.steps) or sorted(found.steps, key=lambda step: sorted(step.terms))[-1:]
        counts = largest([*found.counts, *reaches])
        found.counts = [each for each in counts if not any(map(each.is_within, found.steps))] or counts
        return found

    def _is_switched_off(self, body: Body, node: Node) -> bool:
        """Whether it is under `if (mask)`, and this launch gives no mask."""
        given = dict(zip(self._kernel.parameters, self._launch.call_arguments, strict=False))
        for branch in body.ancestors(node):
            if branch.kind == "if" and encloses(branch.children[1], node):
                test = branch.children[0]
                pointer = test.children[0] if test.text == "!=" and test.children[1].text in _NULL else test
                argument = given.get(body.declarations.get(pointer, pointer))
                if argument and argument.text in _NULL:
                    return True
        return False

    def _reach_of(self, offset: Offset) -> list[Polynomial]:
        """A tensor's size reads best. A bound from the kernel's own arithmetic serves where there is none."""
        bound = self._ceilings.of(offset.body, offset.value)
        if bound and any(bound.rounded_up.is_within(count.rounded_up) for count in self._found.counts):
            return [bound]
        pointers = map(self._pointer, offset.pointers)
        sizes = [self._element_count(each) or self._shape_size(each) if each else None for each in pointers]
        if all(sizes):
            return list(filter(None, sizes))
        if bound is None:
            launcher, spelled = self._launcher.body.function.name, offset.body.function.source(offset.value)
            raise Unsafe(f"`{launcher}` cannot tell how far the offset `{spelled}` reaches")
        return [bound]

    def _bounds_of_interface(self, body: Body, value: Node, reaches: list[Polynomial]) -> list[Polynomial]:
        if bound := self._ceilings.of(body, value):
            return largest([bound])
        # A copy of an offset is within the tensors that the kernel reaches.
        declared = body.variable(value)
        copies = [each.value for each in body.stores(declared) if each.value] if declared else [value]
        offsets = {body.function.source(each) for each in self._offset_sources if each in body.parents}
        is_offset = declared in self._offset_sources or all(
            constant_value(body, each) is not None or body.function.source(each) in offsets for each in copies
        )
        if not copies or not reaches or not is_offset:
            raise Unsafe(f"`{body.function.source(value)}` must fit 32 bits, and no bound is known for it")
        return largest(reaches)

    def _pointer(self, parameter: Node | None) -> Node | None:
        """Where the launcher gets a pointer from."""
        given = self._launch.call_arguments[self._kernel.parameters.index(parameter) :] if parameter else ()
        node = given[0] if given else None
        while node and (source := self._launcher.body.only_value(node)):
            node = source
        while node and (node.kind, node.text) == ("binary", "+"):
            node = self._launcher.body.only_value(node.children[0]) or node.children[0]
        return node

    def _element_count(self, pointer: Node) -> Polynomial | None:
        """Of the tensor in `x.data<T>()` or `context.Alloc<T>(out)`."""
        launcher, body = self._launcher, self._launcher.body
        callee = pointer.children[0] if pointer.kind == "call" else pointer
        if callee.kind != "member" or pointer is callee or self._may_be_strided:
            return None
        if pointer.text in idioms.DATA_POINTERS or pointer.text == "mutable_data":
            tensor = callee.children[0]
            access = "->" if "->" in body.function.expanded.text[tensor.end : callee.end] else "."
        elif pointer.text in idioms.ALLOCATORS and len(pointer.call_arguments) == 1:
            tensor, access = pointer.call_arguments[0], "->"
            if (tensor.kind, tensor.text) == ("unary", "&"):
                tensor, access = tensor.children[0], "."
        else:
            return None
        # A call such as `contiguous()` would do its work again.
        if any(each.kind == "call" for each in tensor.walk()) or not (
            method := self._count_method(tensor, pointer)
        ):
            return None
        return launcher.size(f"{launcher.text(tensor)}{access}{method}()", tensor, is_wide=method == "numel")

    @cached_property
    def _may_be_strided(self) -> bool:
        """Whether the launcher reads strides, or hands one on. A view reaches past its count."""
        body, words = self._launcher.body, self._plan.sight.words
        for parameter, argument in zip(self._kernel.parameters, self._launch.call_arguments, strict=False):
            name, declared = parameter.text, body.declarations.get(argument)
            is_stride = (words.calls(name, "stride") and words.role(name) != "small") or re.fullmatch(
                r"ld\w?", name
            )
            is_given = argument.kind == "member" or (declared is not None and body.is_parameter(declared))
            if is_stride and is_given and parameter in self._offset_sources:
                return True
        return bool(_READS_STRIDES.search(body.function.text))

    def _count_method(self, tensor: Node, pointer: Node) -> str:
        body, words = self._launcher.body, self._plan.sight.words
        record, scope = self._plan.types.record(body, tensor), body.function.scope
        names = [
            name for name, meaning in words.accessors.items() if meaning == "counts" and "byte" not in name
        ]
        if record and scope.has_record(record):
            return next(
                (
                    name
                    for name in names
                    if any(each.kind == "function" for each in scope.members(record, name))
                ),
                "",
            )
        is_known = record in words.tensor_types or pointer.text != "data" or "numel()" in body.function.text
        return "numel" if is_known and record != "vector" else ""

    def _shape_size(self, pointer: Node) -> Polynomial | None:
        """The product of `input_shape`, for a bare pointer `input`."""
        launcher, function = self._launcher, self._launcher.body.function
        stem = pointer.text.removesuffix("_data").removesuffix("_ptr")
        for shape in function.parameters if pointer.kind == "name" else ():
            is_list = shape.type is not None and shape.type.last_name == "vector" and not shape.type.pointers
            if is_list and shape.text in (f"{stem}_shape", f"{stem}_dims"):
                self._plan.draft.include(function.file, "functional")
                self._plan.draft.include(function.file, "numeric")
                name = shape.text
                product = (
                    f"std::accumulate({name}.begin(), {name}.end(), int64_t{{1}}, std::multiplies<int64_t>())"
                )
                return launcher.size(product, shape, is_wide=True)
        return None
