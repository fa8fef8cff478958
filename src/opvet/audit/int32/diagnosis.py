"""Say what an overflow is: the path from the size to its use, the tensor that breaks it, and the remedy."""

from collections.abc import Iterator

from opvet.audit.api import CUT, LIKEWISE, MULTIPLIED, WRAPS, Diagnostic, Severity, Site, Unit
from opvet.audit.int32.analysis import Overflow, analyse
from opvet.audit.int32.breaking_size import breaking_size
from opvet.audit.int32.callees import key_of
from opvet.audit.int32.hazards import (
    ARGUMENT,
    LAUNCH,
    LOOP,
    MULTIPLIED_FURTHER,
    NARROWING,
    PRODUCT,
    Hazard,
    Usage,
)
from opvet.audit.int32.remedy import Remedy, widen
from opvet.audit.int32.vocabulary import vocabulary
from opvet.audit.widening.draft import Unsafe
from opvet.audit.widening.sight import Sight
from opvet.source.function import Fragment, Function
from opvet.source.syntax import Node

_MOST_LOCATIONS = 12
_LONGEST_QUOTE = 70
_LABELS = {
    NARROWING: CUT,
    ARGUMENT: CUT,
    PRODUCT: MULTIPLIED,
    LOOP: WRAPS,
    LAUNCH: "too many blocks",
}
_USAGES = frozenset(usage.value for usage in Usage)
_DISPATCH = (
    "if this kernel is hot, --dispatch makes the index type a template parameter, and launches with 32 bits "
    "while the count plus one grid stride fits: 64-bit indices can nearly double a kernel's time"
)


def diagnostics(unit: Unit, rule: str) -> Iterator[Diagnostic]:
    """One rule's share of what the analysis finds in a file."""
    for overflow in unit.shared(analyse):
        if overflow.lead.rule == rule:
            yield _diagnostic(overflow, unit.shared(_sight))


def _sight(unit: Unit) -> Sight:
    return Sight(vocabulary(tuple(unit.config.sizes.items())), lambda function: [unit.scope])


def site_of(overflow: Overflow) -> Site:
    return overflow.lead.function.site(_anchor(overflow.lead), _LABELS[overflow.lead.rule])


def _diagnostic(overflow: Overflow, sight: Sight) -> Diagnostic:
    lead = overflow.lead
    site = site_of(overflow)
    details = {"breaks at": breaking_size(lead)}
    if overflow.grade.reason:
        details["no error"] = f"because {overflow.grade.reason}"
    try:
        remedy = widen([*overflow.hazards, *overflow.causes], sight)
    except Unsafe as obstacle:
        remedy, details["fix"] = Remedy(), f"by hand, because {obstacle}"
    if advice := _advice(overflow, bool(remedy.edits)):
        details["advice"] = advice
    seen = any(atom.tensor for atom in lead.value.atoms)
    parameter = _parameter_at_fault(lead)
    return Diagnostic(
        site,
        lead.message or _product_message(lead),
        _related(overflow, site),
        overflow.grade.severity,
        details=details,
        fix=remedy.edits,
        fix_on_device=remedy.on_device,
        fix_exposures=remedy.exposures,
        identity=(lead.function.qualified_name, "".join(_name(lead).split())),
        shape=parameter or (lead.function.qualified_name, *_without_names(_anchor(lead)), *_sources(lead)),
        is_shared=bool(parameter),
        unless_followed=key_of(overflow.root, parameters_only=not seen),
    )


def _parameter_at_fault(hazard: Hazard) -> tuple[str, ...]:
    """The kernel's parameter that a cut argument ends in, or else the parameter or field that cuts it."""
    slots = [slot for slot in hazard.slots.values() if slot.role in ("parameter", "field")]
    if hazard.rule != ARGUMENT or not slots:
        return ()
    slot = next(
        (each for each in slots if isinstance(each.where, Function) and each.where.is_kernel), slots[0]
    )
    where = slot.where
    path = where.scope.index.tree.relative(where.path)
    if not isinstance(where, Function):
        return path, where.declaration.owner, slot.name
    if slot.node not in where.parameters:
        return ()  # a lambda's
    return path, where.qualified_name, f"{where.parameters.index(slot.node)} of {len(where.parameters)}"


def _without_names(code: Node) -> list[str]:
    """Its operators, calls and constants, which renaming a variable leaves as they are."""
    return [node.kind if node.kind in ("name", "member", "decl") else node.text for node in code.walk()]


def _sources(hazard: Hazard) -> list[str]:
    """The places of the parameters that it is made from, which tell the same mistake on two tensors apart."""
    used = {atom.tensor or atom.key for atom in hazard.value.atoms}
    return [str(at) for at, parameter in enumerate(hazard.function.parameters) if parameter.text in used]


def _home(hazard: Hazard) -> Node | None:
    """The declaration that a product is the first value of."""
    slot = next((each for each in hazard.slots.values() if each.role == "variable"), None)
    inside = slot and slot.where is hazard.function and slot.node.start <= hazard.node.start < slot.node.end
    return slot.node if slot and inside else None


def _anchor(hazard: Hazard) -> Node:
    return _home(hazard) or hazard.node


def _name(hazard: Hazard) -> str:
    home = _home(hazard)
    return home.text if home else hazard.subject


def _product_message(hazard: Hazard) -> str:
    quote = (
        hazard.subject if len(hazard.subject) <= _LONGEST_QUOTE else hazard.subject[:_LONGEST_QUOTE] + "..."
    )
    uses = [step.label for step in hazard.steps.values() if step.label in _USAGES]
    return f"`{quote}` is computed in 32 bits" + (f" and {uses[0]}" if uses else "")


def _related(overflow: Overflow, primary: Site) -> tuple[Site, ...]:
    lead = overflow.lead
    before = [site for step in lead.value.trail for site in _sites(*step)]
    # A cause is not reported by itself, so it must be shown here.
    causes = [cause for hazard in (lead, *overflow.others) for cause in hazard.causes if not cause.excused]
    cuts = [cause.function.site(_anchor(cause), _LABELS[cause.rule]) for cause in dict.fromkeys(causes)]
    before += cuts
    here = _sites(lead.function, lead.node, primary.label)
    if lead.type.alias:
        here.append(lead.type.alias)
    again = [site for other in overflow.others for site in _sites(other.function, _anchor(other), LIKEWISE)]
    steps = [step for hazard in (lead, *overflow.others) for step in hazard.steps.values()]
    if overflow.grade.severity is not Severity.ERROR:
        # A dimension goes many places. A reader needs the first, and those where a product grows.
        grown = [step for step in steps if step.label == MULTIPLIED_FURTHER and lead.rule == PRODUCT]
        steps = [*list(lead.steps.values())[:1], *grown]
    after = [site for step in steps[: 2 * _MOST_LOCATIONS] for site in _sites(*step)]
    after += [site for other in overflow.others for step in other.value.trail for site in _sites(*step)]
    # Past the limit, only the size's way here and the repeats of the mistake are still shown.
    room, essential = _MOST_LOCATIONS + min(len(again), _MOST_LOCATIONS), {*before, *again}
    kept = {primary[:2]: primary}
    for site in cuts + before + here + again + after:
        if len(kept) < room or site in essential:
            kept.setdefault(site[:2], site)
    del kept[primary[:2]]
    in_reading_order = dict.fromkeys(site[:2] for site in before + here + after + again)
    return tuple(kept[line] for line in in_reading_order if line in kept)


def _sites(where: Fragment, node: Node, label: str) -> list[Site]:
    """The line in the function and, for code from a macro, the macro's own line."""
    sites = [where.site(node, label)]
    origin = where.expanded.origin(node.start)
    if origin.use >= 0 and origin.offset != origin.use and origin.path == where.path:
        sites.append(Site(origin.path, where.file.line_of(origin.offset), f"{label}, in this macro"))
    return sites


def _advice(overflow: Overflow, fixable: bool) -> str:
    lead = overflow.lead
    on_device = lead.function.on_device or any(
        getattr(slot.where, "on_device", False) for slot in lead.slots.values()
    )
    if lead.rule == LAUNCH:
        return "put the long axis on x, or cap this one and loop in the kernel"
    if on_device and overflow.grade.severity is Severity.ERROR:
        return _DISPATCH
    return "" if fixable else "widen it and what it flows into, or check against INT_MAX before narrowing"
