import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from opvet.audit.api import Diagnostic, Project, Severity, project_rule
from opvet.audit.kernels import DTYPE_RISK, AuditedTree, audited_trees, listed
from opvet.findings import Impact, KernelRef
from opvet.registry import Basis, Role
from opvet.registry.coverage import Target, described, dtypes_of, serving, targets
from opvet.registry.dtypes import DIFFERENTIABLE, ordered
from opvet.registry.reader import Registration

_CHANGES_DOMAIN = re.compile(r"OutputAt\(0\)\s*\.SetDataType\([^;]*\bTo(Real|Complex)\b")


class _Gap(NamedTuple):
    forward: Registration
    backward: Registration
    target: Target
    dtypes: set[str]
    basis: Basis


@project_rule("missing-grad-dtype", severity=Severity.WARNING, impact=Impact.ERROR)
def missing_grad_dtype(project: Project) -> Iterator[Diagnostic]:
    """A forward kernel has a float or complex dtype that its grad kernel lacks on that backend.

    The forward pass works, and `backward()` then fails with "kernel not registered". On an accelerator
    whose CPU twin has the dtype, the gradient is instead computed on the CPU, with copies each way.

    Reported:

    ```cpp
    PD_REGISTER_KERNEL(tile, CPU, ALL_LAYOUT, TileKernel, float, double) {}
    PD_REGISTER_KERNEL(tile_grad, CPU, ALL_LAYOUT, TileGradKernel, float) {}  // warning: missing-grad-dtype
    ```

    Register the grad kernel for the same dtypes. The fix does that; check that its template compiles for
    them, and that it takes conjugates for complex ones.

    Not reported:

    ```cpp
    PD_REGISTER_KERNEL(tile, CPU, ALL_LAYOUT, TileKernel, float, double, int) {}
    PD_REGISTER_KERNEL(tile_grad, CPU, ALL_LAYOUT, TileGradKernel, float, double) {}
    ```
    """
    for tree in project.shared(audited_trees):
        gaps = defaultdict(list)
        for gap in _gaps(tree):
            if tree.audits(tree.site(gap.forward), tree.site(gap.backward)):
                gaps[gap.backward, gap.target.backend].append(gap)
        yield from (_diagnostic(tree, found) for found in gaps.values())


def _gaps(tree: AuditedTree) -> Iterator[_Gap]:
    roles = tree.registry.roles
    for name in (name for name in tree.registry.by_name if roles.role(name)[0] is not Role.BACKWARD):
        for (gradient, basis), forward in product(roles.gradients(name).items(), tree.named(name)):
            if forward.layout == "STRIDED" or _gradient_has_another_dtype(tree, forward, gradient):
                continue
            for target in targets(forward):
                backward = [
                    each for each in serving(tree.named(gradient), target) if each.layout != "STRIDED"
                ]
                own = [each for each in backward if target in targets(each)]
                has, offered = {*forward.dtypes} & {*DIFFERENTIABLE}, dtypes_of(backward)
                # With no dtype in common, the gradient must be selected by a tensor of another kind.
                if own and has & offered and has - offered:
                    yield _Gap(forward, own[0], target, has - offered, basis)


def _diagnostic(tree: AuditedTree, gaps: list[_Gap]) -> Diagnostic:
    forward, backward, target, _, basis = max(gaps, key=lambda gap: (len(gap.dtypes), -len(gap.forward.name)))
    gaps = [gap for gap in gaps if gap.forward.name == forward.name]
    dtypes = ordered(dtype for gap in gaps for dtype in gap.dtypes)
    where = described([gap.target for gap in gaps])
    fix = tree.adding(backward, dtypes)
    details = {
        "link": "" if basis is Basis.YAML else "by name; no ops YAML pairs them",
        "advice": f"register {backward.name} for {listed(dtypes)}",
        "fix": "adds them; check that the template compiles for them, and is right" if fix else "",
    }
    return Diagnostic(
        tree.site(backward, backward.name),
        f"{backward.name} lacks {listed(dtypes)} on {where}, which {forward.name} has",
        related=(tree.site(forward, forward.name),),
        kernels=(KernelRef(backward.name, target.backend), KernelRef(forward.name, target.backend)),
        details={label: text for label, text in details.items() if text},
        fix=fix,
        fix_risk=DTYPE_RISK,
        identity=(backward.name, where),
    )


def _gradient_has_another_dtype(tree: AuditedTree, forward: Registration, gradient: str) -> bool:
    """Whether the output is real for a complex input, or the reverse, and selects the grad kernel."""
    inputs = {name for op in tree.registry.roles.users(forward.name) for name in op.inputs}
    by_input = any(op.key_input in inputs for op in tree.registry.roles.users(gradient))
    return bool(_CHANGES_DOMAIN.search(forward.body)) and not by_input
