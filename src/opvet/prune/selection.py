"""The kernels that the user asked for, before anything is added for their sake."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from opvet.errors import OpvetError
from opvet.prune.keeplist import KeepList, KeptKernel, dtypes_of
from opvet.registry.model import Basis, Role, devices, on_backend
from opvet.registry.reader import Registration
from opvet.registry.suggest import did_you_mean
from opvet.registry.tree import TreeRegistry

FORWARD, LISTED, TEST_CODE = "forward kernel", "listed", "test code, which is not a part of the library"
_MAX_NAMES_SHOWN = 10


class Choice(NamedTuple):
    reason: str
    dtypes: tuple[str, ...]


@dataclass(frozen=True)
class KernelSelection:
    keep: KeepList | None = None
    backends: Collection[str] = ()
    dtypes: frozenset[str] = frozenset()
    listed_dtypes: bool = False

    @cached_property
    def _entries(self) -> dict[str, list[KeptKernel]]:
        entries = defaultdict(list)
        for entry in self.keep.kernels if self.keep else ():
            entries[entry.name].append(entry)
        return dict(entries)

    @property
    def listed_names(self) -> list[str]:
        return sorted(self._entries)

    @property
    def lists_onednn(self) -> bool:
        return any(
            on_backend(each.backend or "", ["OneDNN"]) for each in (self.keep.kernels if self.keep else ())
        )

    def dtypes_listed_for(self, name: str) -> set[str]:
        return {dtype for entry in self._entries[name] for dtype in dtypes_of(entry)}

    def choose(self, registry: TreeRegistry, registration: Registration) -> Choice | None:
        dtypes = self.dtypes or frozenset(registration.dtypes)
        if self.keep is None:
            reason = _reason_by_role(*registry.role(registration))
        else:
            reason, entries = self._listed(registry, registration)
            if self.listed_dtypes and all(entry.dtypes for entry in entries):
                dtypes &= {dtype for entry in entries for dtype in dtypes_of(entry)}
        if not reason or not self.has_backend(registration):
            return None
        if not registration.types:
            return Choice(reason, registration.dtypes)  # it has no list to shorten
        kept = tuple(dtype for dtype in registration.dtypes if dtype in dtypes)
        return Choice(reason, kept) if kept else None

    def has_backend(self, registration: Registration) -> bool:
        # cuDNN kernels are a part of what a GPU build runs.
        wanted = [*self.backends, "GPUDNN"] if on_backend("GPU", self.backends) else self.backends
        return not self.backends or any(on_backend(backend, wanted) for backend, _ in registration.backends)

    def _listed(self, registry: TreeRegistry, registration: Registration) -> tuple[str, list[KeptKernel]]:
        entries = self._entries.get(registration.name, [])
        # Paddle turns to the plain kernel when oneDNN or cuDNN cannot take a call.
        falling_back = [
            entry
            for entry in entries
            if any(on_backend(backend, devices(entry.backend or "")) for backend, _ in registration.backends)
        ]
        if exact := [entry for entry in entries if _names_backend(entry, registration)]:
            return LISTED, exact + falling_back
        if falling_back:
            return f"Paddle falls back to it from the listed {falling_back[0].backend} kernel", falling_back
        others = registry.by_name[registration.name]
        if homeless := [entry for entry in entries if not _has_device(entry, others)]:
            return f"listed for {homeless[0].backend}, which the tree does not register it on", homeless
        return "", []

    def unknown_names(self, registry: TreeRegistry) -> list[str]:
        return sorted(self._entries.keys() - registry.by_name.keys())

    def refuse_unknown(self, registry: TreeRegistry, renames: dict[str, str]) -> None:
        if not (unknown := self.unknown_names(registry)):
            return
        lines = [
            f"  {name}; that is an operator, whose kernel is {renames[name]}"
            if renames.get(name) in registry.by_name
            else f"  {name}{did_you_mean(name, registry.by_name)}"
            for name in unknown[:_MAX_NAMES_SHOWN]
        ]
        if len(unknown) > _MAX_NAMES_SHOWN:
            lines.append(f"  and {len(unknown) - _MAX_NAMES_SHOWN} more")
        traced = f", traced on Paddle {self.keep.paddle}," if self.keep and self.keep.paddle else ""
        raise OpvetError(
            "\n".join(
                [
                    f"the keep-list{traced} names kernels that the tree does not register:",
                    *lines,
                    "correct them, or pass --ignore-unknown",
                ]
            )
        )

    def refuse_contradiction(self, registry: TreeRegistry) -> None:
        lost = [
            name
            for name in self._entries
            if name in registry.by_name
            and not any(self.choose(registry, each) for each in registry.by_name[name])
        ]
        if lost:
            raise OpvetError(f"the chosen backends and dtypes leave nothing of the listed {', '.join(lost)}")


def _names_backend(entry: KeptKernel, registration: Registration) -> bool:
    return entry.backend is None or any(
        on_backend(name, [entry.backend]) for name, _ in registration.backends
    )


def _has_device(entry: KeptKernel, registrations: list[Registration]) -> bool:
    wanted = [entry.backend or "", *devices(entry.backend or "")]
    return any(on_backend(backend, wanted) for each in registrations for backend, _ in each.backends)


def _reason_by_role(role: Role, basis: Basis) -> str:
    if role is Role.FORWARD:
        return FORWARD
    if role is Role.BOTH:
        return "a forward op runs it, as well as a backward one"
    return "in doubt: only its file's name says that it is backward" if basis is Basis.FILE else ""
