"""Give a parsed call's tensors names and valid values, as values.yaml describes."""

import inspect
import keyword
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, count
from pathlib import Path
from typing import Any

import yaml

from opvet.errors import OpvetError
from opvet.probe.calls.constraints import CONSTRAINTS, Constraint, below
from opvet.probe.model.call import Call, TensorSpec, map_leaves

DATA_FILE = Path(__file__).with_name("values.yaml")
# A tensor's name becomes a parameter in its repro script, where these are taken.
_TAKEN_NAMES = frozenset({"paddle", "np", "slice", "complex", *keyword.kwlist})
_ALIASES = {"input": "x", "other": "y", "dim": "axis"}  # PyTorch's names, which newer Paddles accept

_Rule = tuple[Constraint, list[str]]  # a constraint and its operands


@dataclass(frozen=True)
class _Entry:
    parameters: tuple[str, ...]
    defaults: dict[str, int]
    rules: dict[str, _Rule]


def with_valid_values(call: Call) -> Call:
    """`call` with indices in range, labels among the classes, and so on. Shapes and dtypes do not change."""
    call = _receiver_first(call)
    name = call.api.rpartition(".")[2]
    entries = _entries()
    entry = entries.get(name) or entries.get(name.removesuffix("_")) or entries["*"]
    parameters = chain(entry.parameters, (f"x{n}" for n in count(len(entry.parameters))))
    given = [*zip(parameters, call.args, strict=False), *call.kwargs.items()]
    taken = set(_TAKEN_NAMES)
    arguments = [_named(value, parameter, taken) for parameter, value in given]
    places = {parameter: number for number, (parameter, value) in enumerate(given) if value is not None}
    places = {_ALIASES[alias]: places[alias] for alias in places.keys() & _ALIASES.keys()} | places
    for parameter, rule in entry.rules.items():
        if parameter in places and _has_tensor(arguments[places[parameter]]):
            bound = entry.defaults | {other: arguments[number] for other, number in places.items()}
            arguments[places[parameter]] = _constrained(bound[parameter], rule, bound)
    named = dict(zip(call.kwargs, arguments[len(call.args) :], strict=True))
    return replace(call, args=tuple(arguments[: len(call.args)]), kwargs=named)


def _constrained(argument: Any, rule: _Rule, bound: dict[str, Any]) -> Any:
    constraint, operands = rule
    try:
        return constraint(argument, *(_operand(text, bound) for text in operands))
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        # The line does not fit the signature, which is for Paddle to say. 0 is the safest index.
        return map_leaves(
            argument, lambda v: below(v, 1) if isinstance(v, TensorSpec) and not v.floating else v
        )


def _receiver_first(call: Call) -> Call:
    """Recorded methods may name their own tensor, as in `paddle.Tensor.rot90(x=...)`."""
    if not call.api.startswith("paddle.Tensor."):
        return call
    if not call.args:
        tensors = [name for name, value in call.kwargs.items() if isinstance(value, TensorSpec)]
        if receiver := next((name for name in ("self", "x", "input", *tensors) if name in tensors), None):
            others = {name: value for name, value in call.kwargs.items() if name != receiver}
            call = replace(call, args=(call.kwargs[receiver],), kwargs=others)
    if not call.args or not isinstance(call.args[0], TensorSpec):
        raise OpvetError("a Tensor method needs a tensor as its first argument")
    return call


def _named(value: Any, name: str, taken: set[str]) -> Any:
    """Values are seeded by name, so each tensor needs its own."""
    if isinstance(value, (list, tuple)):
        return type(value)(_named(item, name, taken) for item in value)
    if not isinstance(value, TensorSpec):
        return value
    if name in taken:
        name = next(f"{name}{n}" for n in count(len(taken) - len(_TAKEN_NAMES)) if f"{name}{n}" not in taken)
    taken.add(name)
    # Small positive integers are safe as divisors, shifts, exponents and counts.
    low, high = (-1, 1) if value.floating else (0, 1) if value.dtype == "bool" else (1, 5)
    return TensorSpec(value.shape, value.dtype, None, low, high, "", name, value.strides)


def _has_tensor(value: Any) -> bool:
    return any(map(_has_tensor, value)) if isinstance(value, (list, tuple)) else isinstance(value, TensorSpec)


def _operand(text: str, bound: dict[str, Any]) -> Any:
    """A number, a quoted word, an argument (`x`), or one of an argument's sizes (`x.0`, `x.axis`)."""
    if text.startswith("'"):
        return text.strip("'")
    if not text[0].isalpha():
        return float(text) if "." in text else int(text)
    name, _, axis = text.partition(".")
    if not axis:
        value = bound.get(name)
        # An attribute may be passed as a tensor, whose value an earlier rule has chosen.
        return value.values[0] if isinstance(value, TensorSpec) and name == "axis" and value.values else value
    return bound[name].size if axis == "size" else (bound[name].shape or (1,))[_operand(axis, bound)]


@cache
def _entries() -> dict[str, _Entry]:
    data = yaml.load(DATA_FILE.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    entries = {}
    for heading, texts in data.items():
        names, _, signature = heading.removesuffix(")").partition("(")
        parameters = [parameter.partition("=") for parameter in signature.replace(",", " ").split()]
        defaults = {name: int(default) for name, _, default in parameters if default}
        rules = {parameter: _rule(text) for parameter, text in {**data["*(x, y)"], **texts}.items()}
        for name in names.split():
            assert name not in entries, f"{name} is in {DATA_FILE.name} twice"
            entries[name] = _Entry(tuple(name for name, _, _ in parameters), defaults, rules)
    return entries


def _rule(text: str) -> _Rule:
    name, *operands = text.split()
    inspect.signature(CONSTRAINTS[name]).bind(None, *operands)  # a slip in the table must not pass unseen
    return CONSTRAINTS[name], operands
