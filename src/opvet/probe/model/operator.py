"""An API with the calls of it that run on one build."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from opvet.probe.model.call import Call
from opvet.probe.model.codec import Storable
from opvet.probe.model.death import Fatal
from opvet.probe.model.program import Backward, Output, Program
from opvet.probe.model.recording import CallUsage
from opvet.probe.model.settings import Settings

# Kernels that carry data to the one that does the work.
_PLUMBING_KERNELS = frozenset(
    ("assign", "cast", "full", "full_like", "reshape", "shape", "shape64", "squeeze", "unsqueeze")
)
# "example", or what was changed. An integer becomes a "tensor-argument", and a real number a "scalar-tensor".
# A custom op's example is cut down to be varied, and is then kept as "given" too.
VariantKind = Literal["example", "given", "shape", "option", "tensor-argument", "scalar-tensor", "dtype"]


def without_plumbing(kernels: Iterable[str]) -> list[str]:
    return [name for name in kernels if name.removesuffix("_grad") not in _PLUMBING_KERNELS]


def is_compound(kernels: Iterable[str]) -> bool:
    return len(set(without_plumbing(kernels))) > 2


@dataclass(frozen=True)
class Variant(Storable):
    """A call that runs on this build, and what it was seen to do."""

    call: Call
    kind: VariantKind
    outputs: tuple[Output, ...]
    gradients: tuple[int, ...]  # inputs that backward gave a gradient; none where it failed
    kernels: tuple[str, ...]

    @property
    def program(self) -> Program:
        """Forward, and backward where that works."""
        return Program(self.call, self.gradients)

    @property
    def differentiable(self) -> list[int]:
        return [k for k, output in enumerate(self.outputs) if output.differentiable]

    @property
    def is_basic(self) -> bool:
        """A form of the call that deserves every question. Its many options and dtypes take turns."""
        return self.kind in ("example", "shape", "scalar-tensor")

    @property
    def has_tensor_option(self) -> bool:
        return self.kind in ("tensor-argument", "scalar-tensor")

    @property
    def is_compound(self) -> bool:
        """Written in Python, from several other operators."""
        return is_compound(self.kernels)

    @property
    def computes(self) -> bool:
        """False for a query such as `item`. Paddle does not list a custom op among its kernels."""
        return bool(self.kernels) or self.call.is_custom


@dataclass(frozen=True)
class Waiver(Storable):
    """A fault that is none for this API. Everything else about the case is still judged."""

    checks: tuple[str, ...]
    faults: tuple[str, ...]  # how each begins
    reason: str
    inputs: tuple[str, ...]  # only for these inputs; by default, for any value
    when: dict[str, list[Any]]  # only where each of these keywords or facts has one of its values


@dataclass(frozen=True)
class Operator(Storable):
    """One callable: its working calls, or the reason that it has none."""

    api: str
    variants: tuple[Variant, ...] = ()
    fatal: tuple[Fatal, ...] = ()
    problem: str = ""
    parameters: tuple[str, ...] = ()
    defaults: dict[str, Any] = field(default_factory=dict)  # of the parameters, where they are plain data
    twin: str = ""  # the out-of-place form of an in-place op
    in_place: bool = False
    is_wrapper: bool = False  # an operator or in-place form of another API
    shape_follows_values: bool = False
    arbitrary_phase: tuple[int, ...] = ()  # outputs that are defined only up to a sign or a phase
    numpy: str = ""  # NumPy's function of the same meaning, if any
    chains: tuple[Call, ...] = ()  # those with it that the predictor may fuse
    is_compiled: bool = False  # a custom op in C++, whose arguments pass through Paddle's binding
    widths: tuple[Program, ...] = ()  # a custom op at sizes around block widths; none has been run
    statistics: tuple[int, ...] = ()  # its outputs that are only saved for backward, and have no gradient
    reference: str = ""  # its author's function of the same meaning, as `FILE.py:name`
    usage: CallUsage | None = None  # then its one variant is a call that a script has made, and is not varied
    examples: tuple[Program, ...] = ()  # for such a call, the API's ordinary ones

    def paired_variants(self, settings: Settings) -> list[Variant]:
        """Those on which conditions are tried in pairs: the first of each form.

        A sweep of the whole build leaves that to the APIs whose kernels a wrapper or a compound launches.
        """
        forms: dict[object, Variant] = {}
        for variant in self.variants:
            borrows = (self.is_wrapper and not self.in_place) or variant.is_compound
            if variant.is_basic and (settings.thorough or not borrows):
                forms.setdefault(
                    (variant.kernels, *(len(spec.shape) for spec in variant.call.tensors)), variant
                )
        return list(forms.values())

    def own_variants(self) -> list[Variant]:
        """Without the options that an operator such as `+` has borrowed, and that its syntax cannot pass."""
        return [v for v in self.variants if not (v.call.kwargs and self.api.endswith("__"))]

    def distinct_variants(self) -> list[Variant]:
        """The first of each form, by its kernels, its tensors' ranks and the options that it names.

        Those that bring new kernels come first.
        """
        forms: dict[object, Variant] = {}
        firsts: dict[object, Variant] = {}
        for variant in self.own_variants():
            if variant.kind not in ("dtype", "tensor-argument"):
                call = variant.call
                options = sorted(call.kwargs) if variant.kind == "example" else []
                forms.setdefault((variant.kernels, *(len(t.shape) for t in call.tensors), *options), variant)
                firsts.setdefault(variant.kernels, variant)
        return sorted(forms.values(), key=lambda variant: firsts[variant.kernels] is not variant)

    def program_of(self, variant: Variant) -> Program:
        """With its outputs of arbitrary phase taken by magnitude."""
        return replace(variant.program, magnitudes=self.magnitudes_of(variant))

    def without_statistics(self, program: Program) -> Program:
        return replace(
            program, backward=replace(program.backward, zeroed=self.statistics if program.wrt else ())
        )

    @property
    def as_made(self) -> Program:
        """A script's call, with its strides, its frozen inputs and its unused outputs."""
        assert self.usage is not None
        (variant,) = self.variants
        wrt = tuple(i for i, spec in enumerate(variant.call.tensors) if spec.wants_gradient)
        backward = Backward(zeroed=self.usage.unused if wrt else ())
        return replace(self.program_of(variant), wrt=wrt, backward=backward)

    def magnitudes_of(self, variant: Variant) -> tuple[int, ...]:
        return tuple(k for k in self.arbitrary_phase if k < len(variant.outputs) and len(variant.outputs) > 1)


@dataclass(frozen=True)
class Hints(Storable):
    """What a worker needs to know to vary an API's calls."""

    forms: dict[str, str]
    options: dict[str, list[Any]]
    fixed_shapes: list[str]
    dtypes: tuple[str, ...]  # to try
    signature_of: str
    vary: bool
    resizes: bool
