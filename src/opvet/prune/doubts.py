"""Where a plan may remove something that is needed, and opvet cannot tell."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from opvet.findings.phrases import plural
from opvet.prune.planner import Planner
from opvet.prune.selection import KernelSelection
from opvet.registry.dtypes import ordered
from opvet.registry.model import Basis, Role
from opvet.registry.reader import Registration
from opvet.registry.tree import TreeRegistry

_YAML_REMEDY = "give a whole ops YAML with --ops-yaml, or list what to keep with --keep"


def doubts(registry: TreeRegistry, selection: KernelSelection, planner: Planner) -> Iterator[str]:
    """A sentence for each."""
    removed = [each for each in registry.registrations if each not in planner.kept]
    if selection.keep is None:
        yield from _of_roles(registry, removed)
    yield from _of_listed_dtypes(registry, selection, planner)
    if removed or any(choice.dtypes != each.dtypes for each, choice in planner.kept.items()):
        yield from _of_unread(registry, planner.unlisted.unread)


def _of_roles(registry: TreeRegistry, removed: list[Registration]) -> Iterator[str]:
    names = defaultdict(set)
    for each in removed:
        names[registry.role(each)].add(each.name)
    if by_name := ", ".join(sorted(names[Role.BACKWARD, Basis.NAME])):
        cause = "the ops YAML does not have them" if registry.ops else "no ops YAML describes an operator"
        yield (
            f"these go only because their names say backward, as {cause}: {by_name}. "
            f"If one is a forward kernel, {_YAML_REMEDY}"
        )
    described = {op.name for op in registry.ops}
    lacking = sorted({op.forward for op in registry.ops if op.forward} - described)
    if names[Role.BACKWARD, Basis.YAML] and (lacking or all(op.is_backward for op in registry.ops)):
        what = f"{plural(len(lacking), 'forward op')}, such as {lacking[0]}" if lacking else "the forward ops"
        yield f"the ops YAML lacks {what}, so a backward kernel that one runs may go; {_YAML_REMEDY}"


def _of_listed_dtypes(registry: TreeRegistry, selection: KernelSelection, planner: Planner) -> Iterator[str]:
    for name in selection.listed_names if selection.dtypes or selection.listed_dtypes else ():
        found = registry.by_name.get(name, [])
        listed = selection.dtypes_listed_for(name)
        had = {dtype for each in found if selection.has_backend(each) for dtype in each.dtypes}
        left = {dtype for each in found if each in planner.kept for dtype in planner.kept[each].dtypes}
        if lost := ordered((listed & had) - left):
            yield f"--dtype takes {', '.join(lost)} from {name}, though the keep-list has that"
        # It may stand for another, as uint16 does for bfloat16 in NumPy arrays.
        if (absent := ordered(listed - had)) and had - left:
            yield f"the keep-list has {', '.join(absent)} for {name}, which the tree does not register"


def _of_unread(registry: TreeRegistry, unread: Mapping[str, str]) -> Iterator[str]:
    places = defaultdict(list)
    for name, why in sorted(unread.items()):
        places[why].append(registry.sources.shown(name))
    for why, (first, *others) in places.items():
        more = f" and {len(others):,} more" if others else ""
        yield f"opvet did not read {first}{more} ({why}), so a kernel that is called only there may go"
