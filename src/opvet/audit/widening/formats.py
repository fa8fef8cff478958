"""A widened value that is printed."""

import re

from opvet.audit import idioms
from opvet.audit.widening.draft import Unsafe
from opvet.audit.widening.use import Use
from opvet.source.syntax import Node

_CONVERSION = re.compile(
    r"%(?:%|[-+ #0]*[\d*]*(?:\.[\d*]+)?(?P<length>hh|h|ll|l|z|j|t|L)?(?P<kind>[a-zA-Z]))"
)
_PRINTF = re.compile(r"(?:std::)?(?:f|s|sn)?printf")
# These format by the values' own types. In device code, Paddle's checks call printf.
_TYPE_SAFE = re.compile(r"errors::|^PADDLE_|^PD_|Sprintf$|^TORCH_|^AT_|^c10::str$")


def printed(use: Use, call: Node) -> bool:
    """Whether the call prints the value. If it does so by a format, the format follows."""
    name, function = call.children[0].text, use.body.function
    is_printf = _PRINTF.fullmatch(name)
    if _TYPE_SAFE.search(name) and not function.on_device:
        return True
    if not is_printf and not idioms.requirement(call):
        return False
    given = call.call_arguments
    at = next((at for at, node in enumerate(given) if node.kind == "string"), len(given))
    if not use.change.retyped or (use.node in given[:at] and (at < len(given) or not is_printf)):
        return True
    span = function.span(given[at].start, given[at].end) if at < len(given) else None
    found = (
        [each for each in _CONVERSION.finditer(function.file.written, *span) if each["kind"]] if span else []
    )
    if span and not found and not is_printf:
        return True  # a check that streams its message
    values = given[at + 1 :]
    if len(found) != len(values) or any("*" in each[0] for each in found) or use.node not in values:
        raise Unsafe(f"the format of a call of `{call.text}` cannot be matched with its values")
    _follow(use, found[values.index(use.node)])
    return True


def _follow(use: Use, conversion: re.Match[str]) -> None:
    function, kind = use.body.function, conversion["kind"]
    if not use.change.large or not use.before.is_narrow or conversion["length"] or kind not in "diuxXo":
        use.cast_back()
        return
    is_signed = kind in "di"
    if not is_signed and use.plan.signs.may_be_negative(use.body, use.node):
        raise Unsafe(f"`{use.spelled}` may be negative, and is printed as unsigned")
    use.plan.draft.replace_bytes(function.file, conversion.span("kind"), f"ll{kind}")
    use.plan.draft.cast(function, use.node, "long long" if is_signed else "unsigned long long")
