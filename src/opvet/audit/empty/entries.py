"""The functions of a file that answer for their own tensors, and what their calls say of the others."""

import re
from collections.abc import Iterator

from opvet.audit.api import Function, Unit
from opvet.audit.empty.flow import summarize
from opvet.audit.empty.operators import Operator, is_kernel
from opvet.audit.empty.state import Summary


def summaries(unit: Unit) -> dict[Function, Summary]:
    """Of this file's host functions that have tensors. Pass this to `unit.shared`."""
    found = {f: summarize(f) for f in unit.scope.functions if not f.on_device and "Tensor" in f.text}
    for function, summary in found.items():
        for name, call in summary.calls.items():
            if is_kernel(function):
                guarded = call.guarded or Operator(function, summary).never_gets_empty
                unit.followed.update((_unchecked(name), _unguarded(name)))
                if not guarded:
                    unit.unfollowed.add(_unguarded(name))
                if not (guarded or call.followed):
                    unit.unfollowed.add(_unchecked(name))
            elif call.followed:
                unit.followed.add(_unchecked(name))
    return found


def _unchecked(name: str) -> str:
    return f"empty, unchecked: {name}"


def _unguarded(name: str) -> str:
    return f"empty, unguarded: {name}"


def unless_callers_are_checked(function: Function) -> str:
    """Drops a helper's finding if each kernel that calls it has a guard, or gets the finding itself."""
    return "" if is_kernel(function) else _unchecked(function.qualified_name)


def unless_callers_guard(function: Function) -> str:
    """Drops a helper's finding if each kernel that calls it has a guard."""
    return "" if is_kernel(function) else _unguarded(function.qualified_name)


def entry_points(unit: Unit) -> Iterator[tuple[Function, Summary]]:
    """A function that is called in this file is checked through its callers, unless it is registered."""
    found = unit.shared(summaries)
    called = {
        name
        for function, summary in found.items()
        for name, call in summary.calls.items()
        if call.followed and name != function.qualified_name
    }
    registrations = unit.scope.file.text.partition("REGISTER")[2]
    for function, summary in found.items():
        name = function.qualified_name
        if name not in called or re.search(rf"\b{re.escape(name)}\s*[,)]", registrations):
            yield function, summary
