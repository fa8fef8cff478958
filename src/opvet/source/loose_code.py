"""Statements outside any function, as in a file that is included in the middle of one."""

import re
from collections.abc import Sequence
from functools import partial
from itertools import groupby, pairwise

from opvet.source.blocks import without_lambdas
from opvet.source.files import is_header
from opvet.source.heads import after_templates, declarator
from opvet.source.lexer import Span
from opvet.source.outline import Construct, Statement

# No declaration starts like these: a keyword, a launch, or the use or change of a variable.
_STATEMENT = re.compile(
    r"""(?:if|else|for|while|do|switch|case|default|return|break|continue|goto|throw)\b
      |[\w:]++\s*(?:<[^<>]*>\s*)?<<<
      |\**\w++\s*(?:\.\w|->|\[|(?:[-+*/%&|^]|<<|>>)?=)""",
    re.VERBOSE,
)
# These can be a global variable's value too.
_VARIABLE_USE = re.compile(r"\b[a-z_]\w*+(?:\.|->)\w++\s*\(|\b(?:block|thread)Idx\b")


def loose_code(path: str, code: str, outermost: Sequence[Statement]) -> list[Span]:
    """The parts of a file that are pieces of some function's body, given its statements at file scope."""
    if not outermost or any(each.construct is Construct.NAMESPACE for each in outermost):
        return []
    # The `a = {}` of `struct A {...} a = {};` looks like a statement, and is none.
    own = [
        outermost[0],
        *(each for last, each in pairwise(outermost) if last.construct is not Construct.RECORD),
    ]
    # `int n = 1;` could stand anywhere, so one sure statement decides for all the rest.
    is_loose = any(_STATEMENT.match(code, each.start, each.end) for each in own)
    if not is_loose and is_header(path) and not any(_defines(code, each) for each in outermost):
        is_loose = bool(_VARIABLE_USE.search(without_lambdas(code, 0, len(code))))
    if not is_loose:
        return []
    runs = [list(run) for defines, run in groupby(outermost, partial(_defines, code)) if not defines]
    return [(run[0].start, run[-1].end) for run in runs]


def _defines(code: str, statement: Statement) -> bool:
    """Whether it is a function or a record, and not a value or a block such as that of an `if`."""
    construct, start, end, body, _, _ = statement
    if not body or _STATEMENT.match(code, start, end):
        return False
    return construct is not Construct.BRACED or bool(
        declarator(code, after_templates(code, start, body)[0], body)
    )
