"""Give a kernel the dtypes that AMP needs, together with every kernel that must have them too."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from opvet.audit.api import Edit
from opvet.audit.kernels import AuditedTree, listed
from opvet.registry import Role
from opvet.registry.amp import Demand
from opvet.registry.coverage import Target, dtypes_of, serving, targets
from opvet.registry.dtypes import DIFFERENTIABLE, ordered
from opvet.registry.instances import Instances
from opvet.registry.reader import Registration
from opvet.source import conditions

# The dtypes that a registration lacks, wherever it takes effect.
Shortfall = Mapping[Target, set[str]]

_NOT_FOR_XPU = "!defined(PADDLE_WITH_XPU_KP)"
_FLOAT16 = re.compile(r"\bfloat16\b", re.IGNORECASE)
_BFLOAT16 = re.compile(r"\bbfloat16\b", re.IGNORECASE)


class _DtypeByHandError(Exception):
    """The message says why there is no safe fix."""


class AmpRemedy:
    def __init__(self, tree: AuditedTree, demands: Mapping[str, Sequence[Demand]]) -> None:
        self._tree = tree
        self._demands = demands  # by kernel
        self._instances = Instances(tree.registry)

    def mend(self, shortfalls: Mapping[Registration, Shortfall]) -> tuple[tuple[Edit, ...], str]:
        """The edits that are safe, and a line that says what they add and why the rest is left.

        Each dtype goes to all the kernels that need it, or to none.
        """
        added: dict[Registration, list[str]] = defaultdict(list)
        by_kernels: dict[str, list[str]] = defaultdict(list)
        reasons = {}
        for dtype in ordered(d for each in shortfalls.values() for dtypes in each.values() for d in dtypes):
            try:
                gaining = self._gaining(shortfalls, dtype)
            except _DtypeByHandError as reason:
                reasons[dtype] = str(reason)
                continue
            for registration in gaining:
                added[registration].append(dtype)
            by_kernels[listed(list(dict.fromkeys(each.name for each in gaining)))].append(dtype)
        if not added:
            return (), f"by hand, because {next(iter(reasons.values()))}"
        left = "".join(f"; {dtype} by hand, because {reason}" for dtype, reason in reasons.items())
        done = ", and ".join(f"{listed(dtypes)} to {kernels}" for kernels, dtypes in by_kernels.items())
        return self._edits(added), f"adds {done}; check the precision of sums{left}"

    def _gaining(self, shortfalls: Mapping[Registration, Shortfall], dtype: str) -> list[Registration]:
        """Every registration that must gain a dtype. Raises unless each of them can."""
        gaining: list[Registration] = []
        for registration, shortfall in shortfalls.items():
            for target in (target for target, dtypes in shortfall.items() if dtype in dtypes):
                self._add(registration, target, dtype, gaining)
        self._edits({each: [dtype] for each in gaining})
        return gaining

    def _add(
        self, registration: Registration, target: Target, dtype: str, gaining: list[Registration]
    ) -> None:
        if registration in gaining:
            return
        self._check_backend(registration, target)
        self._check_branches(registration, target, dtype)
        self._check_older_toolkits(registration, registration.name, dtype)
        self._check_code(registration, dtype)
        gaining.append(registration)
        # One list of dtypes can serve both CUDA and ROCm, whose gradients may be registered apart.
        for each in targets(registration):
            for name in self._dependencies(registration, each):
                self._check_older_toolkits(registration, name, dtype)
                found = self._serving(name, each)
                if dtype not in dtypes_of(found):
                    for other in found:
                        if "float32" in other.dtypes:
                            self._add(other, each, dtype, gaining)

    def _serving(self, name: str, target: Target) -> list[Registration]:
        return [each for each in serving(self._tree.named(name), target) if each.layout != "STRIDED"]

    def _dependencies(self, registration: Registration, target: Target) -> Iterator[str]:
        """The kernels that it calls, and its gradients. A higher one counts if it has kept up so far."""
        yield from self._instances.called_kernels(registration)
        roles = self._tree.registry.roles
        is_gradient = roles.role(registration.name)[0] is Role.BACKWARD
        floats = {*registration.dtypes} & {*DIFFERENTIABLE} - {"complex64", "complex128"}
        # An older operator can have several kernels, and one gradient that is named after the operator.
        operators = [demand.op for demand in self._demands.get(registration.name, ())]
        gradients = filter(None, map(roles.gradients, [registration.name, *operators]))
        for name in next(gradients, ()):
            if not is_gradient or floats <= dtypes_of(self._serving(name, target)):
                yield name

    def _check_backend(self, registration: Registration, target: Target) -> None:
        backend = registration.backends[0][0]
        if backend == "GPUDNN":
            raise _DtypeByHandError(f"cuDNN or MIOpen must have the dtype for {registration.name} too")
        if target.backend != "GPU":
            raise _DtypeByHandError(
                f"a kernel on {backend} also needs the dtype in its vendor's library and list of operators"
            )
        if backend == "KPS" and not conditions.implies([registration.condition], [_NOT_FOR_XPU]):
            raise _DtypeByHandError(f"{registration.name} is a KPS kernel, whose list also serves XPU")

    def _check_branches(self, registration: Registration, target: Target, dtype: str) -> None:
        """A dtype that only some builds of a kernel have was left out of the others for a reason."""
        for other in self._tree.named(registration.name):
            is_twin = other.backends[0][0] in ("GPU", "GPUDNN") and other.layout != "STRIDED"
            if is_twin and dtype in other.dtypes and not serving([other], target._replace(backend="GPUDNN")):
                raise _DtypeByHandError(
                    f"{other.name} has {dtype} only under `#if {other.condition}`, which seems deliberate"
                )

    def _check_older_toolkits(self, registration: Registration, name: str, dtype: str) -> None:
        """The rules judge builds with current toolkits, but a fix must not break the others."""
        for other in self._tree.named(name):
            both = conditions.conjoin([registration.condition, other.condition])
            if (
                _is_for_older_toolkits(other)
                and dtype not in other.dtypes
                and not conditions.implies([both], [])
            ):
                raise _DtypeByHandError(f"{name} has a list for older toolkits, which may lack {dtype}")

    def _check_code(self, registration: Registration, dtype: str) -> None:
        own, other = (_FLOAT16, _BFLOAT16) if dtype == "float16" else (_BFLOAT16, _FLOAT16)
        for code in (registration.body, *self._instances.bodies(registration)):
            if other.search(code) and not own.search(code):
                raise _DtypeByHandError(
                    f"{registration.name} has a special case for one 16-bit dtype, and none for {dtype}"
                )
        if helper := self._instances.lacking(registration, dtype):
            raise _DtypeByHandError(
                f"{registration.name} uses {helper}, which is not instantiated for {dtype} in every build"
            )

    def _edits(self, added: Mapping[Registration, Sequence[str]]) -> tuple[Edit, ...]:
        edits: list[Edit] = []
        for site in dict.fromkeys(each.site for each in added):
            here = {each: dtypes for each, dtypes in added.items() if each.site is site}
            first = next(iter(here))
            if not self._tree.audits(self._tree.site(first)):
                raise _DtypeByHandError(f"{first.name} must change too, and {site.file.name} is not audited")
            if not (own := self._tree.adding_at(site, here)):
                raise _DtypeByHandError(
                    f"{first.name} shares its registration with other kernels or `#if` branches"
                )
            edits += own
        return tuple(edits)


def _is_for_older_toolkits(registration: Registration) -> bool:
    """Such a list can serve ROCm too, where CUDA's version counts as 0."""
    test = registration.condition
    is_passed_over = conditions.tests_version(test) and conditions.in_build(test, "CUDA") is False
    return bool(is_passed_over) and not conditions.implies([test], ["defined(PADDLE_WITH_HIP)"])
