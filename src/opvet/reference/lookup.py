"""Find an elementwise rule by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opvet.reference import binary, unary

# Every other rule is for real input only.
_RULES_FOR_COMPLEX = (
    "square sqrt rsqrt reciprocal neg scale exp expm1 log log2 log10 log1p sin cos tan asin acos atan "
    "sinh cosh tanh asinh acosh atanh abs angle real imag sigmoid silu add subtract multiply divide pow"
)


def elementwise_rules(*, for_complex: bool = False) -> dict[str, Callable[..., Any]]:
    """Each rule under its API's last name, such as "square". `for_complex` keeps those that take complex."""
    rules = {
        name.removesuffix("_rule"): rule
        for module in (unary, binary)
        for name, rule in vars(module).items()
        if name.endswith("_rule")
    }
    return {name: rules[name] for name in _RULES_FOR_COMPLEX.split()} if for_complex else rules
