"""Which of an operator's tensors can be empty while another is not, from its name and signature."""

import re
import tomllib
from enum import Enum, auto
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from opvet.audit.empty.state import Summary
from opvet.source.function import Function

_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_GRADIENT = re.compile(r"^(?:grad_|d_)|_?grad$|^d(?=(?:x|y|w|out|input|filter|weight|bias|scale)$)")
_KERNEL = re.compile(r"Kernel\d?$")
_NAME_ENDING = re.compile(
    r"(?:_(?:kernel\d?|grad|backward|forward|raw|op|compute|cuda|[cgx]pu|strided|impl))+$"
)
_NAMED_ANYWHERE = ("select", "update", "assign", "same")
_RESULTS = frozenset({"out", "output", "outs", "outputs", "res", "result", "loss"})
FIRST_INPUTS = frozenset({"in", "input", "inputs", "x"})


class TensorRole(Enum):
    OPERAND = auto()
    RESULT = auto()
    INDEX = auto()
    UPDATE = auto()
    PARAMETER = auto()


_UPDATES = {
    (a, b) for a in (TensorRole.INDEX, TensorRole.UPDATE) for b in (TensorRole.OPERAND, TensorRole.RESULT)
}
# For each family, the roles (a, b) such that a can be empty while b is not.
_ALONE = {
    "select": {
        (TensorRole.RESULT, TensorRole.OPERAND),
        (TensorRole.INDEX, TensorRole.OPERAND),
        (TensorRole.INDEX, TensorRole.PARAMETER),
    },
    "update": _UPDATES,
    "assign": _UPDATES | {(TensorRole.OPERAND, TensorRole.UPDATE), (TensorRole.RESULT, TensorRole.UPDATE)},
    "reduce": {(TensorRole.OPERAND, TensorRole.RESULT)},
    "contract": {
        (TensorRole.OPERAND, TensorRole.RESULT),
        (TensorRole.OPERAND, TensorRole.OPERAND),
        (TensorRole.RESULT, TensorRole.OPERAND),
    },
    "broadcast": {(TensorRole.OPERAND, TensorRole.OPERAND), (TensorRole.RESULT, TensorRole.OPERAND)},
}
_ALWAYS_ALONE = {(TensorRole.OPERAND, TensorRole.PARAMETER), (TensorRole.RESULT, TensorRole.PARAMETER)}


@cache
def _known() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def _has_word(name: str, words: list[str]) -> bool:
    padded = f"_{name}_"
    return any(f"_{word}_" in padded for word in words)


@cache
def _snake(name: str) -> str:
    return _WORD_START.sub("_", name).lower()


@cache
def is_parameter(tensor: str) -> bool:
    return _has_word(_GRADIENT.sub("", _snake(tensor)), _known()["names"]["parameters"])


def _named_family(name: str) -> str:
    stem = _NAME_ENDING.sub("", name)
    matches = [
        (len(word), family)
        for family, words in _known()["families"].items()
        for word in words
        if f"_{stem}".endswith(f"_{word}") or (family in _NAMED_ANYWHERE and _has_word(stem, [word]))
    ]
    return str(max(matches)[1]) if matches else ""


def is_intermediate(output: str) -> bool:
    return _has_word(_snake(output), _known()["names"]["intermediates"])


def is_kernel(function: Function) -> bool:
    """Whether the framework calls it, as far as its name and place can tell."""
    is_helper = "funcs" in function.declaration.namespace or function.name.startswith("Launch")
    return function.name == "Compute" or (bool(_KERNEL.search(function.name)) and not is_helper)


class KernelTensors:
    """The tensors of one function."""

    def __init__(self, function: Function, summary: Summary) -> None:
        self._summary = summary
        self._name = _snake(function.qualified_name.replace("::", "_"))
        self._parameters = {parameter.text for parameter in function.parameters}
        self.is_backward = _has_word(self._name, ["grad", "backward"])

    @property
    def stem(self) -> str:
        """What the forward and backward kernels of one operator have in common, on any backend."""
        return _NAME_ENDING.sub("", self._name).removeprefix("reduce_")

    @property
    def never_gets_empty(self) -> bool:
        is_optimizer = "param" in self._summary.inputs  # every tensor has the parameter's shape
        return is_optimizer or any(
            self._name.startswith(f"{name}_") for name in _known()["rejected"]["operators"]
        )

    def is_result_gradient(self, tensor: str) -> bool:
        return self.is_backward and self._subject(tensor) == "out"

    def can_be_empty_alone(self, empty: str, other: str) -> bool:
        """Whether tensor `empty` can have no elements while `other` has some. False when in doubt."""
        own = (*self._summary.inputs, *self._summary.outputs)
        if empty not in own or other not in own or self._subject(empty) == self._subject(other):
            return False
        if self._name.count("grad") > 1 or _has_word(self._name, ["double", "triple"]):
            return False
        if frozenset({empty, other}) in self._summary.same_size:
            return False
        if not (self._family or self.is_backward) and {empty, other} == {"x", "y"} <= {*self._summary.inputs}:
            return True  # nothing ties the two operands' shapes together
        roles = (self._role(empty), self._role(other))
        return roles in _ALWAYS_ALONE or roles in _ALONE.get(self._family, ())

    def _subject(self, tensor: str) -> str:
        """A gradient has the shape of what it is the gradient of."""
        name = _GRADIENT.sub("", _snake(tensor))
        if name in FIRST_INPUTS and name not in self._summary.inputs:
            operands = [each for each in self._summary.inputs if each in FIRST_INPUTS]
            return operands[0] if operands else "x"
        return "out" if name in _RESULTS or not name else name

    def _role(self, tensor: str) -> TensorRole | None:
        subject, names = self._subject(tensor), _known()["names"]
        is_output = tensor in self._summary.outputs
        if subject == "out":
            return TensorRole.RESULT if is_output != self.is_backward else None
        if is_output and not self.is_backward:
            return TensorRole.RESULT if len(self._summary.outputs) == 1 else None
        if _has_word(subject, names["indices"]):
            return TensorRole.INDEX
        if _has_word(subject, names["updates"]):
            return TensorRole.UPDATE
        return TensorRole.PARAMETER if is_parameter(tensor) else TensorRole.OPERAND

    @cached_property
    def _family(self) -> str:
        if named := _named_family(self._name):
            operands = [name for name in self._summary.inputs if self._role(name) is TensorRole.OPERAND]
            return "" if named == "broadcast" and len(operands) < 2 else named
        if self._parameters & {"keep_dim", "keepdim"}:
            return "reduce"
        indexes = any(self._role(tensor) is TensorRole.INDEX for tensor in self._summary.inputs)
        if indexes or {"starts", "ends"} <= self._parameters:
            return (
                "update"
                if any(self._role(each) is TensorRole.UPDATE for each in self._summary.inputs)
                else "select"
            )
        # A gradient that is cleared first is written only where the result came from.
        cleared = [name for name in self._summary.outputs if name in self._summary.zero_filled]
        return (
            "select"
            if self.is_backward and any(self._role(name) is TensorRole.OPERAND for name in cleared)
            else ""
        )
