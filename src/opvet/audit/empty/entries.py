"""The functions of a file that answer for their own tensors, and what their calls say of the others."""

import re
from collections.abc import Iterator

from opvet.audit.api import Function, Unit
from opvet.audit.empty.flow import summarize
from opvet.audit.empty.names import is_backward, is_kernel, stem
from opvet.audit.empty.state import Summary
from opvet.audit.empty.tensors import KernelTensors
from opvet.audit.empty.values import CONSIDERED


def host_functions(unit: Unit) -> list[KernelTensors]:
    """Those of this file that have tensors. Pass this to `unit.shared`."""
    found = {f: summarize(f) for f in unit.scope.functions if not f.on_device and "Tensor" in f.text}
    for function, summary in found.items():
        if is_kernel(function):
            _publish(unit, function, summary)
        else:
            unit.followed.update(_unchecked(name) for name, call in summary.calls.items() if call.followed)
    return [KernelTensors(unit, function, summary) for function, summary in found.items()]


def _publish(unit: Unit, function: Function, summary: Summary) -> None:
    """Tell the other files what this kernel settles. The engine drops the findings that it answers."""
    if CONSIDERED in summary.enforced and not is_backward(function):
        unit.followed.add(_rejected(function))
    for name, call in summary.calls.items():
        unit.followed.update((_unchecked(name), _unguarded(name)))
        if not call.guarded:
            unit.unfollowed.add(_unguarded(name))
            if not call.followed:
                unit.unfollowed.add(_unchecked(name))


def _rejected(function: Function) -> str:
    return f"empty, rejected: {stem(function)}"


def _unchecked(name: str) -> str:
    return f"empty, unchecked: {name}"


def _unguarded(name: str) -> str:
    return f"empty, unguarded: {name}"


def unless_settled_elsewhere(function: Function) -> str:
    """Drops a helper's finding if each kernel that calls it has a guard, or gets the finding itself.

    Drops a backward kernel's if the forward one rejects empty tensors, since it then never sees one.
    """
    if not is_kernel(function):
        return _unchecked(function.qualified_name)
    return _rejected(function) if is_backward(function) else ""


def unless_callers_guard(function: Function) -> str:
    """Drops a helper's finding if each kernel that calls it has a guard."""
    return "" if is_kernel(function) else _unguarded(function.qualified_name)


def entry_points(unit: Unit) -> Iterator[KernelTensors]:
    """A function that is called in this file is checked through its callers, unless it is registered."""
    found = unit.shared(host_functions)
    called = {
        name
        for each in found
        for name, call in each.summary.calls.items()
        if call.followed and name != each.function.qualified_name
    }
    registrations = unit.scope.file.text.partition("REGISTER")[2]
    # One that a macro defines has a stand-in name, such as `name__Kernel`, so the others go first.
    for each in sorted(found, key=lambda each: "__" in each.function.name):
        name = each.function.qualified_name
        if name not in called or re.search(rf"\b{re.escape(name)}\s*[,)]", registrations):
            yield each
