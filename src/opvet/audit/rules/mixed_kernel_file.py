from collections.abc import Iterator

from opvet.audit.api import Diagnostic, Project, Severity, project_rule
from opvet.audit.kernels import AuditedTree, audited_trees, listed
from opvet.files import read_text
from opvet.findings import Impact, KernelRef
from opvet.registry import Basis, Role
from opvet.registry.declarations import SWITCH, SWITCH_FILE, upstream_drops
from opvet.registry.reader import Registration


@project_rule("mixed-kernel-file", severity=Severity.WARNING, impact=Impact.ERROR)
def mixed_kernel_file(project: Project) -> Iterator[Diagnostic]:
    """Paddle's REDUCE_INFERENCE_LIB_SIZE switch prunes this file wrongly.

    The switch judges a whole file by whether its first registration's name ends in `_grad`. If it does,
    kernels that inference needs are lost with it. If it does not, backward kernels stay in the library.

    Reported:

    ```cpp
    PD_REGISTER_KERNEL(swish_grad, CPU, ALL_LAYOUT, SwishGradKernel, float) {}
    PD_REGISTER_KERNEL(swish, CPU, ALL_LAYOUT, SwishKernel, float) {}  // warning: mixed-kernel-file
    ```

    Keep forward and backward kernels in separate files, or prune with `opvet prune`.

    Not reported:

    ```cpp
    // swish_grad_kernel.cc
    PD_REGISTER_KERNEL(swish_grad, CPU, ALL_LAYOUT, SwishGradKernel, float) {}
    ```

    ```cpp
    // swish_kernel.cc
    PD_REGISTER_KERNEL(swish, CPU, ALL_LAYOUT, SwishKernel, float) {}
    ```
    """
    for tree in project.shared(audited_trees):
        project.watch(cmake := tree.root / SWITCH_FILE)
        if cmake.is_file() and SWITCH not in read_text(cmake):
            project.not_run("mixed-kernel-file", f"{SWITCH_FILE} has no {SWITCH} switch")
            continue
        for registrations in tree.registry.by_file.values():
            if tree.audits(tree.site(registrations[0])):
                yield from _check(tree, registrations)


def _check(tree: AuditedTree, registrations: list[Registration]) -> Iterator[Diagnostic]:
    dropped = upstream_drops(registrations[0].site.file)
    if dropped is None:
        return
    roles = {each: tree.registry.role(each) for each in registrations}
    wrong = [
        each
        for each, (role, basis) in roles.items()
        if (role is Role.BACKWARD) != dropped and basis not in (Basis.FILE, Basis.MACRO)
    ]
    if not wrong:
        return
    names = list(dict.fromkeys(each.name for each in wrong))
    shown = listed(names if len(names) <= 6 else [*names[:5], f"{len(names) - 5} more"])
    if dropped:
        message = f"{SWITCH} drops this file, and with it {shown}, which a forward pass can need"
    else:
        message = f"{SWITCH} keeps this file, and with it {shown}, which only a backward pass needs"
    first = tree.site(registrations[0], "the file is judged by its first registration")
    yield Diagnostic(
        tree.site(wrong[0]),
        message,
        related=(first,) if wrong[0].site is not registrations[0].site else (),
        kernels=tuple(dict.fromkeys(KernelRef(each.name, each.backends[0][0]) for each in wrong)),
        identity=("dropped" if dropped else "kept",),
    )
