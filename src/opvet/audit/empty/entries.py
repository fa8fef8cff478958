"""The functions of a file that answer for their own tensors, and what their calls say of the others."""

import re
from collections.abc import Iterator

from opvet.audit.api import Function, Unit
from opvet.audit.empty.flow import summarize
from opvet.audit.empty.state import Summary
from opvet.audit.empty.tensors import KernelTensors, is_kernel
from opvet.audit.empty.values import CONSIDERED


def summaries(unit: Unit) -> dict[Function, Summary]:
    """Of this file's host functions that have tensors. Pass this to `unit.shared`."""
    found = {f: summarize(f) for f in unit.scope.functions if not f.on_device and "Tensor" in f.text}
    for function, summary in found.items():
        if is_kernel(function):
            _publish(unit, KernelTensors(function, summary), summary)
        else:
            unit.followed.update(_unchecked(name) for name, call in summary.calls.items() if call.followed)
    return found


def _publish(unit: Unit, operator: KernelTensors, summary: Summary) -> None:
    """Tell the other files what this kernel settles. The engine drops the findings that it answers."""
    if CONSIDERED in summary.enforced and not operator.is_backward:
        unit.followed.add(_rejected(operator))
    safe = bool(summary.calls) and operator.never_gets_empty
    for name, call in summary.calls.items():
        unit.followed.update((_unchecked(name), _unguarded(name)))
        if not (safe or call.guarded):
            unit.unfollowed.add(_unguarded(name))
            if not call.followed:
                unit.unfollowed.add(_unchecked(name))


def _rejected(operator: KernelTensors) -> str:
    return f"empty, rejected: {operator.stem}"


def _unchecked(name: str) -> str:
    return f"empty, unchecked: {name}"


def _unguarded(name: str) -> str:
    return f"empty, unguarded: {name}"


def unless_settled_elsewhere(function: Function, summary: Summary) -> str:
    """Drops a helper's finding if each kernel that calls it has a guard, or gets the finding itself.

    Drops a backward kernel's if the forward one rejects empty tensors, since it then never sees one.
    """
    if not is_kernel(function):
        return _unchecked(function.qualified_name)
    operator = KernelTensors(function, summary)
    return _rejected(operator) if operator.is_backward else ""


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
    # One that a macro defines has a stand-in name, such as `name__Kernel`, so the others go first.
    for function, summary in sorted(found.items(), key=lambda item: "__" in item[0].name):
        name = function.qualified_name
        if name not in called or re.search(rf"\b{re.escape(name)}\s*[,)]", registrations):
            yield function, summary
