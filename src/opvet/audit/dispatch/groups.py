"""Choose the kernels to dispatch, and plan together those that share a helper or a launcher."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from opvet.audit.api import Edit, Severity, Site, Unit
from opvet.audit.checker import deep_stack
from opvet.audit.dispatch.launches import write_launchers
from opvet.audit.dispatch.plan import Dispatch
from opvet.audit.dispatch.seeds import functions_of, seeded
from opvet.audit.dispatch.templates import templated, write_templates
from opvet.audit.int32.analysis import Overflow, analyse
from opvet.audit.int32.diagnosis import site_of
from opvet.audit.int32.hazards import LAUNCH
from opvet.audit.int32.remedy import exposure_of
from opvet.audit.int32.vocabulary import vocabulary
from opvet.audit.job import AuditJob
from opvet.audit.operators import OpCatalogs
from opvet.audit.outsiders import Outsiders
from opvet.audit.widening.closure import settle
from opvet.audit.widening.draft import Unsafe
from opvet.audit.widening.sight import Mentions, Sight, file_name
from opvet.source.function import FileScope, Function, Scopes
from opvet.source.tree import SourceTree

Place = tuple[str, str, int]  # a finding's rule, path and line


class Dispatched(NamedTuple):
    edits: tuple[Edit, ...]  # none if the kernels cannot be dispatched
    places: frozenset[Place]  # of the findings in them
    obstacle: str = ""


class Dispatcher:
    def __init__(self, job: AuditJob, tree: SourceTree, audited: Collection[str]) -> None:
        self._job, self._audited = job, set(audited)
        self._scopes = Scopes(tree)
        self._outsiders = Outsiders(tree, self._audited, use_cache=job.cache)
        self._sight = Sight(vocabulary(tuple(job.config.sizes.items())), self._scopes_naming)
        self._vetted: dict[Function, Mentions] = {}
        self._overflows: dict[Function, list[Overflow]] = defaultdict(list)

    def plan(self, wanted: Collection[Place], sites: Iterable[Site]) -> Iterator[Dispatched]:
        """For the findings at `wanted`. `sites` are all the lines that they show."""
        tree = self._scopes.index.tree
        paths = sorted({site.path for site in sites} & self._audited)
        scopes = [self._scopes.scope(path) for path in paths if _has_device_code(tree.content(path))]
        with deep_stack():
            kernels = [each for scope in scopes for each in scope.functions if each.is_kernel]
            on_device = (each for scope in scopes for each in scope.functions if each.on_device)
            self._outsiders.look_for(each.name for each in on_device)
            self._find_overflows(scopes, kernels, wanted)
            yield from self._grouped()

    def _find_overflows(
        self, scopes: list[FileScope], kernels: list[Function], wanted: Collection[Place]
    ) -> None:
        callers = defaultdict(list)
        for kernel in kernels:
            for function in _called_from(kernel):
                callers[function].append(kernel)
        catalogs = OpCatalogs(self._scopes)
        for scope in scopes:
            for overflow in analyse(Unit(scope, self._job.config, self._job.rules, catalogs)):
                if _place(overflow) in wanted and _calls_for_dispatch(overflow):
                    involved = functions_of(overflow.hazards)
                    for kernel in dict.fromkeys(kernel for each in involved for kernel in callers[each]):
                        self._overflows[kernel].append(overflow)

    def _grouped(self) -> Iterator[Dispatched]:
        groups: list[tuple[list[Function], set[Function]]] = []
        for kernel in self._overflows:
            try:
                touched = _touched(self._settled([kernel]))
            except Unsafe as obstacle:
                yield Dispatched((), self._places([kernel]), str(obstacle))
                continue
            joined = [group for group in groups if group[1] & touched]
            groups = [group for group in groups if group not in joined]
            members = [each for group in joined for each in group[0]]
            groups.append(([*members, kernel], touched.union(*(group[1] for group in joined))))
        for members, _ in groups:
            try:
                yield Dispatched(self._settled(members).draft.edits(), self._places(members))
            except Unsafe as obstacle:
                yield Dispatched((), self._places(members), str(obstacle))

    def _places(self, kernels: list[Function]) -> frozenset[Place]:
        return frozenset(_place(overflow) for kernel in kernels for overflow in self._overflows[kernel])

    def _settled(self, kernels: list[Function]) -> Dispatch:
        """Dimensions take the index type too, unless something in the kernel needs them in 32 bits."""
        try:
            plan = self._attempt(kernels, widens_dimensions=True)
            if not any(each.body.function in plan.device for each in plan.interfaces.values()):
                return plan
        except Unsafe:
            pass
        return self._attempt(kernels, widens_dimensions=False)

    def _attempt(self, kernels: list[Function], *, widens_dimensions: bool) -> Dispatch:
        """A helper that cannot be widened is left as it is, and what it is given is checked."""
        frozen: set[Function] = set()
        while True:
            plan = Dispatch(self._sight, kernels, self._mentions, frozen, widens_dimensions=widens_dimensions)
            try:
                self._write(plan)
                return plan
            except RecursionError:
                raise Unsafe("its code is nested too deeply") from None
            except Unsafe as obstacle:
                blamed = obstacle.function
                is_helper = blamed in plan.signatures or blamed in plan.device
                if not blamed or not is_helper or blamed in frozen or blamed.is_kernel or _launches(blamed):
                    raise
                frozen.add(blamed)

    def _write(self, plan: Dispatch) -> None:
        sources = seeded(plan, (each for kernel in plan.kernels for each in self._overflows[kernel]))
        settle(plan)
        while sources.add_released():
            settle(plan)
        changed = {body.function for body in plan.bodies()}
        for kernel in plan.kernels:
            if changed.isdisjoint(plan.reach[kernel]):
                raise Unsafe(f"the index type of `{kernel.name}` is set elsewhere")
        if outside := [each for each in changed if each.on_device and each not in plan.device]:
            raise Unsafe(f"`{outside[0].name}` would have 64 bits for small tensors too")
        write_templates(plan)
        write_launchers(plan, sources.seen, self._job.config.size_check)
        if strangers := [edit.path for edit in plan.draft.edits() if edit.path not in self._audited]:
            raise Unsafe(f"{file_name(strangers[0])} must change as well, and is not audited")

    def _scopes_naming(self, function: Function) -> list[FileScope]:
        tree, homes = self._scopes.index.tree, {each.path for each in function.scope.lookup(function.name)}
        paths = (path for path in self._outsiders.naming(function.name) if path in self._audited)
        return [self._scopes.scope(path) for path in paths if not tree.closure(path).isdisjoint(homes)]

    def _mentions(self, function: Function) -> Mentions:
        if function not in self._vetted:
            if function.path not in self._audited:
                raise Unsafe(f"{file_name(function.path)} must change as well, and is not audited")
            mentions = self._sight.mentions(function)
            if obstacle := self._outsiders.obstacle(exposure_of(function, mentions, callers_change=True)):
                raise Unsafe(obstacle)
            self._vetted[function] = mentions
        return self._vetted[function]


def _place(overflow: Overflow) -> Place:
    site = site_of(overflow)
    return overflow.lead.rule, site.path, site.line


def _calls_for_dispatch(overflow: Overflow) -> bool:
    return overflow.lead.rule != LAUNCH and overflow.grade.severity is not Severity.NOTE


def _called_from(kernel: Function) -> list[Function]:
    """The kernel, and the device functions of its own file that it may reach."""
    found = [kernel]
    for function in found:
        callees = (each for node in function.nodes if node.kind == "call" for each in function.callees(node))
        found += [
            each
            for each in dict.fromkeys(callees)
            if each.has_body and each.path == kernel.path and each not in found
        ]
    return found


def _touched(plan: Dispatch) -> set[Function]:
    launchers = (call.body.function for kernel in plan.kernels for call in plan.callers(kernel))
    return {*templated(plan), *launchers, *(body.function for body in plan.bodies())}


def _launches(function: Function) -> bool:
    return any(node.kind == "launch" for node in function.nodes)


def _has_device_code(content: bytes) -> bool:
    return any(mark in content for mark in (b"__global__", b"<<<", b"hipLaunchKernelGGL", b"__device__"))
