"""Discovery for a call that a script has made. It runs as it is, and nothing else is tried."""

from __future__ import annotations

from dataclasses import replace

from opvet.probe.model.call import Call
from opvet.probe.model.conditions import with_dtype
from opvet.probe.worker import variations
from opvet.probe.worker.discover import Discovery


class RecordedDiscovery(Discovery):
    _REFUSAL = "the recorded call does not run"

    def _add_example(self, example: Call) -> bool:
        assert self._operator.usage is not None
        example = replace(example, on_copy=self._operator.in_place)
        for by_keyword in (True, False):
            call = self._tidied(variations.named(example, self._parameters_of, by_keyword))
            # Under AMP an op may get tensors of two dtypes, which it takes nowhere else.
            for form in [call, *([with_dtype(call, "float32")] if self._operator.usage.amp else [])]:
                if variant := self._observer.variant(form, "example", tries_backward=False):
                    self._variants.append(variant)
                    return True
        return False

    def _tidied(self, call: Call) -> Call:
        """With its preconditions, and without the options that a layer passes on at their defaults."""
        defaults = {name: repr(parameter.default) for name, parameter in self._parameters.items()}
        kwargs = {k: v for k, v in call.kwargs.items() if k != "name" and repr(v) != defaults.get(k)}
        call, forms = replace(call, kwargs=kwargs), self._hints.forms
        return call.with_tensors(
            [
                replace(spec, form=forms.get(spec.name, spec.form)) if spec.form == "drawn" else spec
                for spec in call.tensors
            ]
        )
