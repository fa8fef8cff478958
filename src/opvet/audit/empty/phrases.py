"""How the empty-tensor rules name sizes and places."""

from opvet.audit.api import Site
from opvet.audit.empty.state import ZeroHazard
from opvet.audit.empty.values import ANY_AXIS, WHOLE, Extent


def is_zero(extent: Extent) -> str:
    """For example "`x` is empty"."""
    if extent.axis == WHOLE:
        return f"`{extent.owner}` is empty"
    if extent.axis == ANY_AXIS:
        return f"`{extent.owner}` has an axis of size 0"
    return f"axis {extent.axis} of `{extent.owner}` has size 0"


def hazard_sites(hazard: ZeroHazard) -> list[Site]:
    """The calls that lead to a hazard, then the hazard."""
    *calls, work = hazard.path
    sites = [
        call.function.site(call.node, f"calls {following.function.qualified_name}")
        for call, following in zip(calls, hazard.path[1:], strict=True)
    ]
    return [*sites, work.function.site(work.node, hazard.fault.value)]
