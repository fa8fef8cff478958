"""What the names of functions and tensors suggest. A name can raise a doubt, or lower a severity."""

import re
from functools import cache

from opvet.source.function import Function

FIRST_INPUTS = frozenset({"in", "input", "inputs", "x"})
RESULTS = frozenset({"out", "output", "outs", "outputs", "res", "result", "loss"})
INDICES = ("index", "indices", "ids", "idx", "repeats", "boxes", "rois", "grid")
UPDATES = ("updates", "update", "value", "values")
# Learnt parameters and settings. They do not shrink with the batch, so few callers pass an empty one.
_PARAMETERS = (
    *("param", "w", "weight", "weights", "filter", "bias", "scale", "gamma", "beta", "alpha", "table", "emb"),
    *("mean", "variance", "var", "learning_rate", "lr", "pow", "seed", "step", "start", "end", "stop"),
    *("max", "min", "shape", "size", "num", "axis", "rulebook", "counter", "transition", "anchors", "anchor"),
)
# Outputs that only the operator's own gradient reads.
_INTERMEDIATES = ("arg_max", "dst_count", "summed_ids", "cache", "xshape", "reserve", "workspace")

_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_GRADIENT = re.compile(r"^(?:grad_|d_)|_?grad$|^d(?=(?:x|y|w|out|input|filter|weight|bias|scale)$)")
_KERNEL = re.compile(r"Kernel\d?$")
_NAME_ENDING = re.compile(
    r"(?:_(?:kernel\d?|grad|backward|forward|raw|op|compute|cuda|[cgx]pu|strided|impl))+$"
)


@cache
def _snake(name: str) -> str:
    return _WORD_START.sub("_", name.replace("::", "_")).lower()


def has_word(name: str, words: tuple[str, ...]) -> bool:
    padded = f"_{_snake(name)}_"
    return any(f"_{word}_" in padded for word in words)


def without_gradient(tensor: str) -> str:
    """`x` for `x_grad`, `dx` and `grad_x`."""
    return _GRADIENT.sub("", _snake(tensor))


def is_gradient(tensor: str) -> bool:
    return without_gradient(tensor) != _snake(tensor)


@cache
def is_parameter(tensor: str) -> bool:
    return has_word(without_gradient(tensor), _PARAMETERS)


def is_intermediate(output: str) -> bool:
    return has_word(output, _INTERMEDIATES)


def is_kernel(function: Function) -> bool:
    """Whether the framework calls it, as far as its name and place can tell."""
    is_helper = "funcs" in function.declaration.namespace or function.name.startswith("Launch")
    return function.name == "Compute" or (bool(_KERNEL.search(function.name)) and not is_helper)


def is_backward(function: Function) -> bool:
    return has_word(function.qualified_name, ("grad", "backward"))


def is_higher_order(function: Function) -> bool:
    name = function.qualified_name
    return _snake(name).count("grad") > 1 or has_word(name, ("double", "triple"))


def stem(function: Function) -> str:
    """What the forward and backward kernels of one operator have in common, on any backend."""
    return _NAME_ENDING.sub("", _snake(function.qualified_name)).removeprefix("reduce_")
