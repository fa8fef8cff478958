"""What is put to Paddle. worker/interpreter.py runs a program, and printer.py writes it as Python."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from opvet.probe.model.call import Call, Dimension
from opvet.probe.model.codec import Storable

Shape = tuple[int, ...]
Layout = Literal["transposed", "stepped", "offset"]
LAYOUTS: tuple[Layout, ...] = ("transposed", "stepped", "offset")
# Eagerly, "results" and "gradients" read the values. A static program is built, and then it is "run".
Stage = Literal["inputs", "forward", "results", "backward", "gradients", "run"]
FORWARD: tuple[Stage, ...] = ("forward",)
BACKWARD: tuple[Stage, ...] = ("backward",)
ANY_STAGE: tuple[Stage, ...] = ("forward", "results", "backward", "gradients", "run")
ROUNDS_TO_DIE = 12  # glibc looks for damage around a freed block only once it has cached seven of that size
RESIZED = "with one size changed"  # such a call may be invalid, but must not kill the process
_HUGE_SIZE = 1_000_000


@dataclass(frozen=True)
class Output(Storable):
    """One result of a call, without its values."""

    shape: Shape
    dtype: str
    path: tuple[int, ...] | None = ()  # its indices in what the call returns; None for the first input
    differentiable: bool = False
    is_tensor: bool = True

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Deployment(Storable):
    """Save the static program as a model, and run that in the predictor."""

    onednn: bool = True
    passes: bool = True
    weights: bool = True  # the floating inputs after the first are parameters of the model


@dataclass(frozen=True)
class Derivative(Storable):
    """The results are the gradients of the outputs' squared sums, so backward takes a second gradient."""

    inputs: tuple[int, ...]
    paths: tuple[tuple[int, ...] | None, ...]  # of the outputs, as `Output.path`


@dataclass(frozen=True)
class Static(Storable):
    """Build the call as a static program."""

    dynamic: bool = False  # the floating inputs' sizes are unknown until it runs
    decomposed: Literal["", "backward", "all"] = ""
    runs: bool = True
    unknown: Dimension = ()  # these axes alone have no size until it runs
    deployment: Deployment | None = None


@dataclass(frozen=True)
class Amp(Storable):
    level: str
    dtype: str
    promote: bool = True


@dataclass(frozen=True)
class Backward(Storable):
    only: int | None = None  # the one output to start from; by default, all that have a gradient
    pad: bool = False  # the other outputs take part, with a gradient of zeros
    varied: bool = True  # or the incoming gradient is all ones
    layout: Layout | None = None  # the incoming gradient is such a view
    zeroed: tuple[int, ...] = ()  # these outputs take part with a gradient of zeros

    @property
    def gives_gradients(self) -> bool:
        """Or Paddle starts from ones by itself."""
        return self.varied or self.pad or bool(self.zeroed)

    def starts_from_zeros(self, output: int) -> bool:
        return self.only not in (None, output) or output in self.zeroed


@dataclass(frozen=True)
class Program(Storable):
    """One call, how its inputs are made, the mode that it runs in, and its backward step."""

    call: Call
    wrt: tuple[int, ...] = ()  # the inputs that want a gradient; with any, backward runs
    views: tuple[tuple[int, Layout], ...] = ()  # the inputs that are views
    shapes: tuple[Shape, ...] = ()  # larger inputs: zeros that end in the call's values, or static sizes
    static: Static | None = None
    to_static: bool = False
    amp: Amp | None = None
    flags: tuple[tuple[str, bool], ...] = ()
    yields_target: bool = False  # the result is the first input afterwards, whatever the call returns
    magnitudes: tuple[int, ...] = ()  # outputs of arbitrary sign or phase, which are taken by absolute value
    backward: Backward = Backward()
    outputs: tuple[Output, ...] = ()  # as seen eagerly; a static backward step and the printer need them
    rounds: int = 1
    returns: bool = False  # under to_static, the function returns the call's result and not its first input
    derivative: Derivative | None = None

    @property
    def huge(self) -> bool:
        """Then it may honestly hit a limit."""
        return bool(self.shapes) or self.call.size > _HUGE_SIZE

    @property
    def can_be_poisoned(self) -> bool:
        """Poison touches every page, which is worth that only for a call at its user's own size."""
        return not self.huge or (self.call.is_users and not self.shapes)

    @cached_property
    def forward(self) -> Program:
        """The same with no gradient."""
        return replace(self, wrt=(), backward=Backward()) if self.wrt else self

    @property
    def direct(self) -> Program:
        """The forward step, in which an in-place op works on its input and not on a copy."""
        forward = self.forward
        return replace(forward, call=replace(self.call, on_copy=False)) if self.call.on_copy else forward

    @property
    def contiguous(self) -> Program:
        return replace(self, call=self.call.contiguous)

    @property
    def in_double(self) -> Program:
        return replace(self, call=self.call.in_double)

    @property
    def is_plain(self) -> bool:
        """Eager, with nothing switched on around the call, at the call's own sizes."""
        return not (self.static or self.to_static or self.amp or self.flags or self.shapes)

    @property
    def deployment(self) -> Deployment | None:
        return self.static.deployment if self.static else None

    def wants_gradient(self, index: int) -> bool:
        return index in self.wrt or (self.derivative is not None and index in self.derivative.inputs)

    def is_weight(self, index: int) -> bool:
        return bool(
            self.deployment and self.deployment.weights and index and self.call.tensors[index].floating
        )

    @property
    def frozen(self) -> list[int]:
        """The inputs that could want a gradient and do not, where others do."""
        tensors = self.call.tensors if self.wrt else []
        return [i for i, spec in enumerate(tensors) if spec.trainable and i not in self.wrt]

    def static_shape(self, index: int) -> list[int]:
        """An input's shape as a static program declares it."""
        spec = self.call.tensors[index]
        if self.static and self.static.dynamic and spec.floating:
            return [-1] * len(spec.shape)
        unknown = self.static.unknown if self.static else ()
        shape = self.shapes[index] if self.shapes else spec.shape
        return [-1 if (index, axis) in unknown else size for axis, size in enumerate(shape)]

    def starts_from(self, outputs: tuple[Output, ...]) -> list[int]:
        """The outputs that take part in backward."""
        only = None if self.backward.pad else self.backward.only
        return [k for k, output in enumerate(outputs) if output.differentiable and only in (None, k)]
