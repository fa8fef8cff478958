"""From an API's example calls to all the variants of them that run on this build."""

from __future__ import annotations

import itertools
import random
from dataclasses import replace
from typing import Any

import numpy as np

from opvet.probe.model.arrays import arrays_for
from opvet.probe.model.call import Call
from opvet.probe.model.conditions import with_dtype
from opvet.probe.model.operator import Hints, Operator, Variant, VariantKind
from opvet.probe.model.program import RESIZED
from opvet.probe.worker import variations
from opvet.probe.worker.observer import Observer
from opvet.target.apis import parameters_of

_MOST_RECORDED_EXAMPLES = 5
_MOST_OPTION_VARIANTS = 30
_OPTION_MIXES = 5
_ROOMY_SIZE = 150  # elements; a larger example is cut down
_UNWIELDY_SIZE = 1500


class Discovery:
    _REFUSAL = "its example does not run"

    def __init__(self, operator: Operator, hints: Hints, observer: Observer) -> None:
        self._operator = operator
        self._hints = hints
        self._observer = observer
        self._parameters = parameters_of(operator.api) or parameters_of(hints.signature_of)
        self._tried: set[str] = set()
        self._variants: list[Variant] = []

    def run(self, recorded: list[Call], supplied: list[Call]) -> Operator:
        problem = "it has no example"
        for count, call in enumerate([*supplied, *recorded]):
            if count >= len(supplied) and len(self._variants) >= len(supplied) + _MOST_RECORDED_EXAMPLES:
                break
            if not self._add_example(call) and count == 0:
                problem = f"{self._REFUSAL}: {self._observer.problem}"
        if self._variants and self._hints.vary:
            if self._hints.resizes:
                self._add_shapes()
            bases = sorted(self._variants, key=_richness, reverse=True)
            self._add_options(bases)
            if not self._operator.is_compiled:  # whose attributes are never tensors
                self._add_tensor_arguments()
                self._add_scalar_tensors()
            self._add_dtypes()
        return self._result(problem)

    def _result(self, problem: str) -> Operator:
        chains = self._operator.chains if self._hints.vary else ()  # a call file asks about its lines alone
        variants = tuple(variant for variant in self._variants if variant.call.tensors)
        if self._variants and not variants:
            problem = "no example gives it a tensor"
        return replace(
            self._operator,
            variants=variants,
            parameters=tuple(self._parameters),
            defaults=variations.plain_defaults(self._parameters),
            chains=tuple(variations.named(chain, parameters_of, False) for chain in chains),
            problem="" if variants else problem,
        )

    def _add(self, call: Call | None, kind: VariantKind, *, measure: bool = False) -> Variant | None:
        """Keep `call` if it is new and runs. `measure` finds its dimensions again."""
        if call is None or (form := _form(call)) in self._tried:
            return None
        self._tried.add(form)
        variant = self._observer.variant(replace(call, dimensions=()) if measure else call, kind)
        if variant is None:
            return None
        if measure and self._hints.resizes:
            dimensions = self._observer.dimensions(variant.call, self._hints.fixed_shapes)
            variant = replace(variant, call=replace(variant.call, dimensions=dimensions))
        self._variants.append(variant)
        return variant

    def _add_example(self, example: Call) -> bool:
        in_place = self._operator.in_place and bool(example.tensors)
        example = replace(example.contiguous, api=self._operator.api, on_copy=in_place)
        for form, by_keyword in itertools.product(variations.smaller_first(example), (True, False)):
            call = self._with_forms(variations.named(form, self._parameters_of, by_keyword))
            call = replace(call, densified=self._observer.gives_sparse(call))
            if self._observer.results(call) is None:
                continue
            call = self._cut_down(self._in_float(call) if self._hints.vary else call)
            if self._variants and call.size > _UNWIELDY_SIZE:
                return True  # it works, but a smaller example serves
            return self._add(call, "example", measure=True) is not None
        return False

    def _parameters_of(self, api: str) -> variations.Parameters:
        return self._parameters if api == self._operator.api else parameters_of(api)

    def _with_forms(self, call: Call) -> Call:
        forms = self._hints.forms
        return call.with_tensors([replace(t, form=t.form or forms.get(t.name, "")) for t in call.tensors])

    def _in_float(self, call: Call) -> Call:
        """Many examples use integers, which have no gradient."""
        if any(spec.floating for spec in call.tensors) or "float32" not in self._hints.dtypes:
            return call
        floating = with_dtype(call, "float32")
        return call if self._observer.results(floating) is None else floating

    def _cut_down(self, call: Call) -> Call:
        if call.size <= _ROOMY_SIZE or not self._hints.resizes:
            return call
        dimensions = self._observer.dimensions(call, self._hints.fixed_shapes)
        for dimension in sorted(dimensions, key=call.size_of, reverse=True):
            if call.size <= _ROOMY_SIZE:
                break
            size = call.size_of(dimension)
            first = 2 if dimension[0][1] == 0 else 4
            for smaller in (first, 4, 6, 8, 16):
                cut = call.resized(dimension, smaller)
                if call.least_size() <= smaller < size and self._observer.has_results(cut):
                    call = cut
                    break
        return call

    def _add_shapes(self) -> None:
        first = self._variants[0]
        if len(first.call.data_inputs) < max(1, len(first.call.tensors)):
            return  # another shape could put its indices out of range
        rank = max(len(spec.shape) for variant in self._variants for spec in variant.call.tensors)
        if rank < 2:
            self._add(variations.reshaped(first.call, (3, 4)), "shape", measure=True)
        if first.outputs[0].shape in ((), first.call.tensors[0].shape):
            self._add(variations.reshaped(first.call, ()), "shape", measure=True)
        matrices = [v for v in self._variants if {len(spec.shape) for spec in v.call.tensors} == {2}]
        for variant in matrices[:1]:
            if rank < 3 and not self._is_elementwise(variant):
                self._add_batched(variant)
        for variant in self._variants[:]:
            if self._add_broadcasts(variant.call):
                break

    def _is_elementwise(self, variant: Variant) -> bool:
        """True where reversing the inputs reverses the result."""
        inputs = [np.flip(array).copy() for array in arrays_for(variant.call)]
        results = self._observer.results(variant.call) or []
        return self._observer.agree(
            [np.flip(r) for r in results], self._observer.results(variant.call, inputs)
        )

    def _add_batched(self, variant: Variant) -> None:
        call = variations.batched(variant.call)
        # With several inputs, only a batch in the result shows that Paddle took the new axis for one.
        shapes = [array.shape for array in self._observer.results(call, when=RESIZED) or []]
        if len(call.tensors) == 1 or shapes == [(2, *output.shape) for output in variant.outputs]:
            self._add(call, "shape", measure=True)

    def _add_broadcasts(self, call: Call) -> bool:
        added = False
        for form in variations.broadcast_forms(call):
            results = self._observer.results(form, when=RESIZED)
            expanded = [array.copy() for array in np.broadcast_arrays(*arrays_for(form))]
            if self._observer.agree(results, self._observer.results(call, expanded)):
                added |= self._add(form, "shape", measure=True) is not None
        return added

    def _add_options(self, bases: list[Variant]) -> None:
        for base in bases[:2]:
            for call in variations.without_options(base.call, self._parameters):
                self._add(call, "option", measure=len(call.tensors) != len(base.call.tensors))
            for call in variations.other_integer_lists(base.call):
                self._add(call, "shape")
        for call in variations.channel_last(bases[0].call, self._parameters):
            self._add(call, "option", measure=True)
        accepted: list[tuple[str, Any]] = []
        for name, value in variations.option_values(self._parameters, self._hints.options):
            if len(accepted) < _MOST_OPTION_VARIANTS and any(
                self._add(variations.with_option(base.call, name, value), "option") for base in bases[:4]
            ):
                accepted.append((name, value))
        # Seeded by the name alone: the result is cached for the build, whatever the run's seed.
        chance = random.Random(self._operator.api)
        for _ in range(_OPTION_MIXES if len(dict(accepted)) > 1 else 0):
            call = chance.choice(bases).call
            for name, value in dict(chance.sample(accepted, min(3, len(accepted)))).items():
                call = variations.with_option(call, name, value) or call
            self._add(call, "option")

    def _add_tensor_arguments(self) -> None:
        done: set[tuple[str, int]] = set()
        for variant in self._variants[:]:
            for call in variations.tensor_arguments(variant.call, self._parameters):
                new = [spec for spec in call.tensors if spec not in variant.call.tensors]
                if (label := (new[0].name, len(new[0].shape))) in done:
                    continue
                if self._observer.agree(self._observer.results(call), self._observer.results(variant.call)):
                    done.add(label)
                    self._add(replace(call, dimensions=()), "tensor-argument")

    def _add_scalar_tensors(self) -> None:
        done: set[tuple[str, tuple[int, ...]]] = set()
        for variant in self._variants[:]:
            for call in (
                variations.scalar_tensors(variant.call, self._parameters) if variant.gradients else ()
            ):
                index = next(i for i, spec in enumerate(call.tensors) if spec not in variant.call.tensors)
                if (label := (call.tensors[index].name, call.tensors[index].shape)) in done:
                    continue
                done.add(label)
                if self._observer.agree(self._observer.results(call), self._observer.results(variant.call)):
                    seen = self._observer.variant(call, "scalar-tensor")
                    # Where backward works and passes it by, Paddle has only read the number out of it.
                    if seen and (index in seen.gradients or not seen.gradients):
                        self._add(call, "scalar-tensor", measure=True)

    def _add_dtypes(self) -> None:
        """Every dtype, once for each set of kernels."""
        by_kernels: dict[tuple[str, ...], Variant] = {}
        for variant in sorted(self._variants, key=lambda v: (v.kind == "option", not _richness(v)[0])):
            by_kernels.setdefault(variant.kernels, variant)
        scalars = [variant for variant in self._variants if variant.kind == "scalar-tensor"]
        for variant in list(by_kernels.values())[:6] + scalars[:1]:
            for dtype in self._hints.dtypes:
                self._add(with_dtype(variant.call, dtype), "dtype")


def _form(call: Call) -> str:
    """Calls that differ in values alone are one form."""
    blank = [
        (spec.shape, spec.dtype, spec.form, spec.name) if spec.floating else spec for spec in call.tensors
    ]
    args, kwargs = call.fill(blank)
    return repr([args, sorted(kwargs.items())])


def _richness(variant: Variant) -> tuple[int, int]:
    """Options show most on a call with several axes and inputs."""
    tensors = variant.call.tensors
    return min(3, max((sum(size > 1 for size in t.shape) for t in tensors), default=0)), len(tensors)
