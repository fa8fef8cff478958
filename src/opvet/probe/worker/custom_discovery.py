"""Discovery for a user's own op, whose examples count as they are given, too."""

from __future__ import annotations

from dataclasses import replace

from opvet.probe.model.arrays import arrays_for
from opvet.probe.model.call import Call, family, short_name
from opvet.probe.model.case import NotRun
from opvet.probe.model.operator import Hints, Operator, Variant
from opvet.probe.model.program import Program
from opvet.probe.worker import variations
from opvet.probe.worker.discover import Discovery
from opvet.probe.worker.lab import Lab
from opvet.probe.worker.observer import Observer
from opvet.probe.worker.widths import width_calls
from opvet.target.apis import exists, load_file, parameters_of

_LARGEST_MEASURED = 100_000  # elements; finding a call's dimensions runs it dozens of times


def reference_of(api: str, named: str) -> str:
    """The one that its author has named, or the one that is named after it."""
    file, _, name = api.rpartition(":")
    usual = f"{file}:{name.rpartition('.')[2].rstrip('_')}_reference"
    return named or (usual if exists(usual) else "")


def why_example_fails(example: Call, reference: str, lab: Lab) -> str:
    for api in filter(None, [example.api, reference]):
        if not exists(api):
            return _missing(api)
    call, observer = variations.named(example, parameters_of, False), Observer(lab)
    call = replace(_with_targets(call, observer), on_copy=family(call.api) != short_name(call.api))
    if observer.variant(call, "given") is None:
        return f"it does not run: {observer.problem}"
    if reference := reference_of(call.api, reference):
        try:
            lab.ask_reference(reference, call, arrays_for(call))
        except NotRun as reason:
            return f"its reference does not run: {reason}"
    return ""


def _missing(api: str) -> str:
    """The ops of `ops = load(...)` need that name before their own."""
    file, _, name = api.rpartition(":")
    holders = [holder for holder in vars(load_file(file)) if exists(f"{file}:{holder}.{name}")]
    return f"{file} has no function {name}" + "".join(f"; did you mean {h}.{name}?" for h in holders[:1])


def _with_targets(call: Call, observer: Observer) -> Call:
    """With the inputs marked that its C++ works in place on."""
    use = observer.compiled_use(call)
    targets = use.overwritten if use else ()
    return call.with_tensors([replace(spec, overwritten=i in targets) for i, spec in enumerate(call.tensors)])


class CustomDiscovery(Discovery):
    def __init__(self, operator: Operator, hints: Hints, observer: Observer) -> None:
        super().__init__(operator, hints, observer)
        self._given: list[tuple[Call, Variant]] = []  # each example, and its small form

    def _add_example(self, example: Call) -> bool:
        given = self._as_declared(example)
        count = len(self._variants)
        has_run = super()._add_example(given)
        if has_run or self._observer.results(given) is not None:
            small = self._variants[count:] or filter(None, [self._observer.variant(given, "given")])
            self._given += [(given, variant) for variant in small]
        return has_run

    def _as_declared(self, example: Call) -> Call:
        forms = (variations.named(example, self._parameters_of, by_keyword) for by_keyword in (True, False))
        by_keyword, by_position = map(self._with_forms, forms)
        call = by_position if self._observer.refuses(by_keyword) else by_keyword
        if use := self._observer.compiled_use(call):
            # A trailing underscore says that the first input is the target, and the op may know better.
            in_place = self._operator.in_place and use.overwritten in ((), (0,))
            self._operator = replace(self._operator, is_compiled=True, in_place=in_place)
        if self._operator.in_place:
            return replace(call, on_copy=True)
        return _with_targets(call, self._observer)

    def _add_options(self, bases: list[Variant]) -> None:
        for base in bases:
            call = base.call
            use = self._observer.compiled_use(call) if base.kind == "example" else None
            for index in use.optional if use else ():
                args, kwargs = call.fill([None if i == index else t for i, t in enumerate(call.tensors)])
                self._add(replace(call, args=args, kwargs=kwargs), "option", measure=True)
        super()._add_options(bases)

    def _result(self, problem: str) -> Operator:
        widths: dict[str, Program] = {}
        for given, small in self._given:
            for call in width_calls(given, small.call, self._observer):
                widths[call.text] = Program(call, small.gradients or call.trainable_inputs)
            self._add_given(given)
        return replace(
            super()._result(problem),
            widths=tuple(sorted(widths.values(), key=lambda program: program.call.size)),
            statistics=self._statistics(self._variants[0]) if self._variants else (),
            reference=reference_of(self._operator.api, self._operator.reference),
        )

    def _statistics(self, variant: Variant) -> tuple[int, ...]:
        """The outputs that backward ignores and whose shape is their own, such as a norm's variance."""
        outputs = variant.differentiable if len(variant.differentiable) > 1 else []
        ignored = [k for k in outputs if self._observer.ignores(variant, k)]
        used_shapes = {variant.outputs[k].shape for k in outputs if k not in ignored}
        return tuple(k for k in ignored if used_shapes and variant.outputs[k].shape not in used_shapes)

    def _add_given(self, given: Call) -> None:
        if any(replace(v.call, dimensions=(), reseed=False) == given for v in self._variants):
            return
        if given.size <= _LARGEST_MEASURED:
            given = replace(given, dimensions=self._observer.dimensions(given, []))
        self._variants += filter(None, [self._observer.variant(given, "given")])
