"""A counter that a loop macro declares. The macro has other users, so its call is rewritten instead."""

import re

from opvet.audit.widening.body import Body
from opvet.audit.widening.draft import Unsafe
from opvet.audit.widening.plan import Widening
from opvet.source.lexer import WORD, arguments
from opvet.source.macros import Macro

_PRODUCT = r"(?:{0}\.x\*blockDim\.x|blockDim\.x\*{0}\.x)"
_FIRST = rf"(?:{_PRODUCT.format('blockIdx')}\+threadIdx\.x|threadIdx\.x\+{_PRODUCT.format('blockIdx')})"
# With no parentheses and no spaces. `i` and `n` stand for the macro's parameters.
_GRID_STRIDE_LOOP = rf"for(?P<type>\w+){{i}}={_FIRST};{{i}}<{{n}};{{i}}\+={_PRODUCT.format('gridDim')}"


def macro_around(body: Body, position: int) -> tuple[Macro, int] | None:
    """The macro whose body wrote a position of the function's text, and where it is called."""
    function = body.function
    use = function.expanded.origin(position).use
    word = WORD.match(function.file.text, use) if use >= 0 else None
    macro = function.scope.macro(word[0]) if word else None
    return (macro, use) if macro and macro.parameters is not None else None


def rewrite_loop(plan: Widening, body: Body, macro: Macro, use: int) -> None:
    """Give the loop's counter its new type, and compute its start and its step in 64 bits."""
    function = body.function
    call = arguments(function.file.text, use + len(macro.name))
    if not call or len(call[0]) != 2 or not macro.parameters or len(macro.parameters) != 2:
        raise Unsafe(f"the macro `{macro.name}` writes part of it")
    (counter, bound), end = call
    name = function.file.text[slice(*counter)]
    declared = (each for each in body.scope_ends if function.expanded.origin(each.start).offset == counter[0])
    widened = next((plan.variables[each][1] for each in declared if each in plan.variables), None)
    wide = plan.spelling(function, not widened or widened.signed)
    if widened and macro.path and re.match(rf"\s*{macro.name}_TYPE\s*\(", macro.body):
        start = use + len(macro.name)
        plan.draft.rewrite(
            function.file, (use, end), lambda read: f"{macro.name}_TYPE{read(start, end - 1)}, {wide})"
        )
        return
    if not macro.path:
        raise Unsafe(f"the definition of {macro.name} was not found")
    pattern = _GRID_STRIDE_LOOP.format(i=macro.parameters[0], n=macro.parameters[1])
    if not (loop := re.fullmatch(pattern, re.sub(r"[\s()]", "", macro.body))):
        raise Unsafe(f"the macro `{macro.name}` writes part of it")
    if not (widened and widened.retyped) and loop["type"] not in ("size_t", "int64_t", "uint64_t", "long"):
        raise Unsafe(f"the macro `{macro.name}` declares `{name}` with a type of its own")
    type = wide if widened and widened.retyped else loop["type"]
    is_plain = re.fullmatch(r"[\w\s.*+/()-]+", function.file.text[slice(*bound)])
    plan.draft.rewrite(
        function.file,
        (use, end),
        lambda read: (
            f"for ({type} {name} = static_cast<{wide}>(blockIdx.x) * blockDim.x + threadIdx.x; "
            f"{name} < {read(*bound) if is_plain else f'({read(*bound)})'}; "
            f"{name} += static_cast<{wide}>(blockDim.x) * gridDim.x)"
        ),
    )
