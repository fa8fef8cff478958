"""Turn a hazard's chain of declarations into edits, or say why that cannot be done safely."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise

from opvet.audit.api import Edit, Function
from opvet.audit.int32.hazards import DEDUCED, Hazard, Slot
from opvet.audit.int32.rewriter import WIDE, Bodies, Draft, Rewriter, Unsafe
from opvet.source.files import is_header
from opvet.source.function import Fragment
from opvet.source.lexer import call_end, occurrences
from opvet.source.syntax import TypeRef

_LOOP_MACRO = "CUDA_KERNEL_LOOP"
_NOT_A_CALL = re.compile(r"\s*(?:<[^<>;()]*>\s*)?[;,)]")
_INSTANTIATION = re.compile(r"\btemplate\s+[^<;{}]*$")
_NARROW_FUNCTOR = re.compile(r"(?<=multiplies<)[^<>]+(?=>)|(?<=plus<)[^<>]+(?=>)")


def widen(hazards: Iterable[Hazard], bodies: Bodies) -> tuple[Edit, ...]:
    """Raises Unsafe."""
    plan = Draft()
    for hazard in hazards:
        if hazard.obstacle:
            raise Unsafe(hazard.obstacle)
        if hazard.products and hazard.type.parameter:
            raise Unsafe("its type is a template argument")
        for slot in hazard.slots.values():
            _widen_slot(plan, slot)
        for product, function in hazard.products.items():
            plan.functions.setdefault(function, []).append(product)
    for function, products in plan.functions.items():
        Rewriter(plan, function, bodies).rewrite(products)
    edits = sorted(plan.edits)
    if any(a.path == b.path and a.end > b.start for a, b in pairwise(edits)):
        raise Unsafe("its edits would nest")
    if not edits:
        raise Unsafe("its type is set elsewhere")
    files = {where.path: where for where in plan.edited}
    return (*edits, *(edit for where in files.values() for edit in _include(where)))


def _widen_slot(plan: Draft, slot: Slot) -> None:
    where, written = slot.where, slot.written
    if slot.node in plan.nodes:
        return
    plan.nodes.add(slot.node)
    if isinstance(where, Function):
        plan.functions.setdefault(where, [])
    if slot.role == "accumulation":
        _widen_accumulation(plan, slot)
    elif slot.role == "extreme":
        callee = slot.node.children[0]
        plan.replace(where, callee.start, callee.end, f"{callee.text}<{WIDE}>")
    elif written and written.name == "auto":
        plan.autos.append(slot.node)
    elif slot.type.parameter == DEDUCED and isinstance(where, Function):
        plan.generic.add(where)
    elif slot.type.parameter:
        raise Unsafe(f"the type of `{slot.name or (written and written.name)}` is a template argument")
    elif written is None:
        if slot.role in ("parameter", "return"):
            raise Unsafe("a lambda's signature would have to change")
        raise Unsafe(f"`{slot.name}` is an array, a pointer or one of several")
    elif written.reference and not written.const:
        raise Unsafe(f"`{slot.name}` is a reference")
    else:
        _retype(plan, where, written)
        if slot.role in ("field", "return"):
            _add_users(plan, slot)
        if slot.role in ("parameter", "return") and isinstance(where, Function):
            _widen_prototypes(plan, where, slot)


def _retype(plan: Draft, where: Fragment, written: TypeRef) -> None:
    if where.span(written.start, written.end):
        plan.replace(where, written.start, written.end, WIDE)
        return
    use = where.expanded.origin(written.start).use
    text = where.file.text
    end = call_end(text, use + len(_LOOP_MACRO))
    macro = where.scope.macro(_LOOP_MACRO)
    if (
        use < 0
        or not re.match(rf"{_LOOP_MACRO}\s*\(", text[use:end])
        or not macro
        or f"{_LOOP_MACRO}_TYPE" not in macro.body
    ):
        raise Unsafe("a macro declares it")
    if not macro.path:
        raise Unsafe(f"the definition of {_LOOP_MACRO} was not found")
    name_end = use + len(_LOOP_MACRO)
    plan.add(where, Edit(where.path, use, name_end, f"{_LOOP_MACRO}_TYPE".encode()))
    plan.add(where, Edit(where.path, end - 1, end, f", {WIDE})".encode()))


def _widen_accumulation(plan: Draft, slot: Slot) -> None:
    where, (_, _, seed, *operation) = slot.where, slot.node.call_arguments
    if "64" not in where.source(seed):
        plan.wrap(where, seed)
    for node in operation:
        if node.kind == "lambda":
            raise Unsafe("its lambda has types of its own")
        for functor in _NARROW_FUNCTOR.finditer(where.expanded.text, node.start, node.end):
            plan.replace(where, *functor.span(), WIDE)


def _add_users(plan: Draft, slot: Slot) -> None:
    """A field's or a result's new type reaches all who read it, so they must all be in sight."""
    where = slot.where
    if is_header(where.path):
        raise Unsafe(f"`{slot.name}` is in a header, whose other users cannot be seen")
    plan.names.add(slot.name)
    if slot.role == "field":
        siblings = [d for d in where.file.declarations if d.start == where.declaration.start]
        if len(siblings) > 1 and re.search(r"[*&\[]", where.text):
            raise Unsafe(f"`{slot.name}` is declared together with a pointer or an array")
        plan.names.update(sibling.name for sibling in siblings)
    if any(name in macro.body for macro in where.file.macros for name in plan.names if len(name) > 3):
        raise Unsafe(f"a macro uses `{slot.name}`")
    for function in where.scope.functions:
        if any(name in function.text for name in plan.names):
            plan.functions.setdefault(function, [])


def _widen_prototypes(plan: Draft, function: Function, slot: Slot) -> None:
    declaration = function.declaration
    if not function.has_body:
        raise Unsafe(f"`{function.name}` is defined in another file")
    if re.search(r"\b(?:virtual|override|extern)\b", function.head):
        raise Unsafe(f"the signature of `{function.name}` is fixed elsewhere")
    if _is_named_by_signature(function.file.text, function.name):
        raise Unsafe(f"`{function.name}` is instantiated, registered or pointed to by its signature")
    for other in function.scope.lookup(function.name):
        twin = (
            function.scope.function(other) if other.kind == "function" and other is not declaration else None
        )
        if not twin or other.owner != declaration.owner or twin.arity[1] != function.arity[1]:
            continue
        if twin.has_body or twin.path != function.path or len(twin.parameters) != len(function.parameters):
            raise Unsafe(f"`{function.name}` has another declaration, in {twin.path.rpartition('/')[2]}")
        written = (
            twin.returns
            if slot.role == "return"
            else twin.parameters[function.parameters.index(slot.node)].type
        )
        if written:
            _retype(plan, twin, written)


def _is_named_by_signature(text: str, name: str) -> bool:
    """Whether a function is named other than to declare or call it."""
    for start in occurrences(text, name):
        if _NOT_A_CALL.match(text, start + len(name)):
            return True
        before = text[max(start - 120, 0) : start]
        if "template " in before and _INSTANTIATION.search(before):
            return True
    return False


def _include(where: Fragment) -> list[Edit]:
    """A file that leans only on standard headers may not have int64_t yet."""
    tree, edit = where.scope.index.tree, _include_edit(where.path, where.file.content)
    if edit is None or any("stdint" in name or "/" in name for name, _, _ in where.file.includes):
        return []
    headers = (path for path in where.scope.visible if path != where.path)
    return [] if any(b"int64_t" in tree.content(path) for path in headers) else [edit]


@lru_cache(maxsize=8)  # every fix in a file asks, and each answer reads the whole file
def _include_edit(path: str, content: bytes) -> Edit | None:
    if b"int64_t" in content:
        return None
    start = 3 * content.startswith(b"\xef\xbb\xbf")
    first = re.search(rb"^#[ \t]*(include|if\b|ifdef)", content, re.MULTILINE)
    at = first.start() if first else start
    newline = b"\r\n" if b"\r\n" in content else b"\n"
    return Edit(path, at, at, b"#include <stdint.h>" + newline)
