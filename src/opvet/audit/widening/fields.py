"""The fields that may be widened: those of a plain struct whose bytes no code can get at."""

import re
from typing import NamedTuple

from opvet.audit.widening.body import Body
from opvet.audit.widening.draft import Unsafe
from opvet.audit.widening.sight import Sight
from opvet.audit.widening.types import Types
from opvet.source.declarations import Declaration
from opvet.source.function import VariableFragment
from opvet.source.lexer import occurrences
from opvet.source.syntax import Node

_ONE_INTEGER = re.compile(r"\s*(?:const\s+)?\w+\s+\w+\s*(?:=\s*\d+\s*)?;?\s*")


class PlainField(NamedTuple):
    variable: VariableFragment
    places: list[tuple[Body, Node]]  # each `object.field`


def field_named(types: Types, body: Body, member: Node) -> Declaration | None:
    record = types.record(body, member.children[0]) if member.kind == "member" else ""
    found = body.function.scope.members(record, member.text) if record else []
    return found[0] if len(found) == 1 and found[0].kind == "variable" else None


def plain_field(sight: Sight, types: Types, variable: VariableFragment) -> PlainField:
    """Raises Unsafe unless each object of its struct is a variable that is used field by field, or passed."""
    record, file = variable.declaration.parent, variable.file
    refusal = Unsafe(f"`{variable.name}` is a field, and other code may rely on its class's layout")
    if (
        not record
        or file.is_header
        or record.template
        or record.bases
        or not record.text.startswith("struct")
    ):
        raise refusal
    has_methods = any(each.parent is record and each.kind != "variable" for each in file.declarations)
    is_alone = file.code[record.end - 1 :].lstrip("} \t\r\n").startswith(
        ";"
    ) or record.text.rstrip().endswith("};")
    if has_methods or not is_alone or not _ONE_INTEGER.fullmatch(variable.text):
        raise refusal
    unexplained = {at for at in occurrences(file.code, record.name) if not record.start <= at < record.end}
    places = []
    for function in variable.scope.functions:
        if record.name not in function.text:
            continue
        body = sight.body(function)
        for declared in body.scope_ends:
            if declared.type and declared.type.name == record.name:
                if not _is_used_by_field(types, body, declared):
                    raise refusal
                unexplained.discard(function.expanded.origin(declared.type.start).offset)
                uses = (body.parents[use] for use in body.uses[declared])
                places += [(body, use) for use in uses if (use.kind, use.text) == ("member", variable.name)]
    if unexplained:
        raise refusal
    return PlainField(variable, places)


def _is_used_by_field(types: Types, body: Body, declared: Node) -> bool:
    written = declared.type
    if not written or written.pointers or not body.is_whole or body.unseen_mention(declared) is not None:
        return False
    if declared.children and declared.children[0].children:
        return False  # its first values are not told apart by field
    for use in body.uses[declared]:
        parent = body.parents[use]
        if parent.kind in ("call", "launch") and use in parent.call_arguments:
            at = parent.call_arguments.index(use)
            taken = [callee.parameters[at:][:1] for callee in types.callees(body, parent)]
            if not taken or not all(
                each and each[0].type and each[0].type.name == written.name for each in taken
            ):
                return False
        elif parent.kind != "member" or body.parents[parent].text == "&":
            return False
    return True
