"""32-bit fields that are named as counts, in a kernel's parameter struct that no audited code fills."""

import re
from collections.abc import Iterator
from dataclasses import replace

from opvet.audit.api import LIKEWISE, Diagnostic, Severity, Unit
from opvet.source.declarations import Declaration
from opvet.source.integers import enclosing_parameters, integer_type

# Stricter than sizes.toml's `count-names`, since here the name is all the evidence there is.
_WHOLE_TENSOR = re.compile(r"(?i)\w*(?:numel|num_elements|batch_?stride|chw|hwc)_?")


def narrow_fields(unit: Unit) -> Iterator[Diagnostic]:
    """Where a store to the field is seen, the value stored is judged, and this finding is dropped."""
    file = unit.scope.file
    found: dict[object, list[Diagnostic]] = {}
    for declaration in file.declarations:
        if declaration.kind != "variable" or not _WHOLE_TENSOR.fullmatch(declaration.name):
            continue
        field = unit.scope.variable(declaration)
        is_parameter = _is_beside_pointers(declaration, file.declarations)
        written = field.node.type if field.node and is_parameter else None
        unbound = dict.fromkeys(name for _, name in enclosing_parameters(declaration))
        type = integer_type(written, field, unbound) if written and not written.pointers else None
        if field.node and type and type.bits == 32:
            first_bad = type.largest + 1
            diagnostic = Diagnostic(
                field.site(field.node, "holds 32 bits"),
                f"the field `{field.name}` is named as a count of elements, and has 32 bits",
                (type.alias,) if type.alias else (),
                Severity.WARNING,
                details={
                    "breaks at": f"{first_bad:,} elements, {first_bad * 4 // 2**30} GiB of float32",
                    "fix": "by hand, because the code that fills it is not among the audited files",
                },
                identity=(declaration.owner, field.name),
                shape=(declaration.owner,),
                unless_followed=field.key,
            )
            found.setdefault(type.alias or declaration.parent, []).append(diagnostic)
    for first, *others in found.values():
        likewise = tuple(other.site._replace(label=LIKEWISE) for other in others)
        yield replace(first, related=first.related + likewise)


def _is_beside_pointers(field: Declaration, declarations: list[Declaration]) -> bool:
    """A struct that holds tensors' addresses is a kernel's parameters."""
    siblings = (each for each in declarations if each.parent is field.parent and each.kind == "variable")
    return field.parent is not None and any("*" in each.text.partition("=")[0] for each in siblings)
