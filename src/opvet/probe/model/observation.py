"""What a program was seen to do."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from opvet.probe.model.arrays import Array
from opvet.probe.model.codec import Storable
from opvet.probe.model.program import Output, Shape, Stage


@dataclass(frozen=True)
class Subject(Storable):
    """A value of a program: a result, or the gradient, the final values or the viewed tensor of an input."""

    kind: Literal["result", "gradient", "input", "base"]
    index: int = 0


@dataclass
class Value:
    shape: Shape
    dtype: str
    array: Array | None = None  # None where there is nothing to read, as in a program that was only built
    allocated: bool = True


@dataclass(frozen=True)
class StageError:
    stage: Stage
    summary: str
    message: str = ""  # in full
    killed: bool = False  # it was not run, being known to kill the process


@dataclass(frozen=True)
class CompiledUse:
    """Which inputs a custom op's C++ declares so."""

    overwritten: tuple[int, ...]
    optional: tuple[int, ...]


@dataclass
class Observation:
    """It holds what was reached before `error`, if there was one."""

    outputs: tuple[Output, ...] = ()
    values: dict[Subject, Value] = field(default_factory=dict)
    error: StageError | None = None
    kernels: tuple[str, ...] = ()  # of the eager forward step
    forward_ops: tuple[str, ...] = ()  # of a static program, before any decomposition
    ops: tuple[str, ...] = ()  # of a static program, in the end
    was_decomposed: bool = False  # its forward step
    compiled: CompiledUse | None = None  # where a custom op has run C++ of its own, eagerly
    again: Observation | None = None  # a second run, on memory that held other bytes

    @property
    def results(self) -> list[Array]:
        return [self.values[Subject("result", k)].array for k in range(len(self.outputs))]

    @property
    def gradients(self) -> dict[int, Value]:
        """By input. One that got no gradient is missing."""
        return {subject.index: value for subject, value in self.values.items() if subject.kind == "gradient"}

    @property
    def shapes(self) -> list[Shape]:
        return [output.shape for output in self.outputs]
