from collections import defaultdict
from collections.abc import Iterator

from opvet.audit.amp_remedy import AmpRemedy
from opvet.audit.api import Diagnostic, Project, Severity, Site, project_rule
from opvet.audit.kernels import DTYPE_RISK, AuditedTree, audited_trees, listed
from opvet.findings import Impact, KernelRef
from opvet.registry.amp import AMP_LIST_FILES, Demand, demands
from opvet.registry.coverage import Target, described, dtypes_of, serving, targets
from opvet.registry.dtypes import ordered
from opvet.registry.reader import Registration

_NOT_ACCELERATORS = {"CPU", "OneDNN", "MKLDNN", "Custom", "ALL_BACKEND", "custom_cpu"}


@project_rule("missing-amp-dtype", severity=Severity.WARNING, impact=Impact.ERROR)
def missing_amp_dtype(project: Project) -> Iterator[Diagnostic]:
    """An op that AMP hands float16 or bfloat16, and cannot cast around, lacks that accelerator kernel.

    AMP casts the inputs of an op that has no low-precision kernel. It cannot for an in-place op, whose
    input is also its output, so `x[0] = y` fails under `auto_cast`. An op on AMP's white list is there
    to run in low precision, and without the kernel it does not.

    Reported:

    ```yaml
    # ops.yaml
    - op : erf
      args : (Tensor x)
      kernel : {func : erf}
      inplace : (x -> out)
    ```

    ```cpp
    PD_REGISTER_KERNEL(erf, GPU, ALL_LAYOUT, ErfKernel, float) {}  // warning: missing-amp-dtype
    ```

    Register the kernel, and its grad kernel, for the missing dtypes. On a GPU the fix does that for both, or
    for neither. Only a compiler can tell whether their templates take the new dtypes.

    Not reported:

    ```yaml
    # ops.yaml
    - op : erf
      args : (Tensor x)
      kernel : {func : erf}
      inplace : (x -> out)
    ```

    ```cpp
    PD_REGISTER_KERNEL(erf, GPU, ALL_LAYOUT, ErfKernel, float, phi::float16, phi::bfloat16) {}
    ```
    """
    found_any = False
    for tree in project.shared(audited_trees):
        project.watch(*(tree.root / name for name in AMP_LIST_FILES))
        by_kernel = defaultdict(list)
        for demand in demands(tree.registry):
            by_kernel[demand.kernel].append(demand)
        found_any |= bool(by_kernel)
        with_bfloat16, remedy = _backends_with_bfloat16(tree), AmpRemedy(tree, by_kernel)
        for name, wanted in by_kernel.items():
            if not _is_placeholder(tree, name):
                yield from _check(tree, name, wanted, with_bfloat16, remedy)
    if not found_any and any(tree.registry.registrations for tree in project.shared(audited_trees)):
        project.not_run("missing-amp-dtype", "found no ops YAML, in-place inferer or AMP white list")


def _backends_with_bfloat16(tree: AuditedTree) -> set[str]:
    """Those on which bfloat16 AMP is of any use: their matmul has it or, with no matmul, some kernel does."""
    with_matmul = {each.backends[0][0] for each in tree.named("matmul")}
    return {"GPU", "GPUDNN"} | {
        each.backends[0][0]
        for each in tree.registry.registrations
        if each.types
        and "bfloat16" in each.dtypes
        and (each.name == "matmul" or each.backends[0][0] not in with_matmul)
    }


def _is_placeholder(tree: AuditedTree, name: str) -> bool:
    """Whether the kernel, like `nop`, is registered for one dtype because it never reads its tensor."""
    found = tree.named(name)
    has_gradient = any(op.backward for op in tree.registry.roles.users(name))
    return not has_gradient and dtypes_of(found) == {"float32"} and any(map(tree.does_nothing, found))


def _check(
    tree: AuditedTree, name: str, wanted: list[Demand], with_bfloat16: set[str], remedy: AmpRemedy
) -> Iterator[Diagnostic]:
    needed = {dtype for demand in wanted for dtype in demand.dtypes}
    gaps: dict[tuple[Registration, str], dict[Target, set[str]]] = defaultdict(dict)
    for registration in tree.named(name):
        for target in targets(registration):
            offered = dtypes_of(serving(tree.named(name), target))
            if target.backend in _NOT_ACCELERATORS or "float32" not in registration.dtypes:
                continue
            # cuDNN's kernel stands in for the plain one, and the other way round.
            offered |= dtypes_of(serving(tree.named(name), target._replace(backend=target.backend + "DNN")))
            unknown = set() if target.backend in with_bfloat16 else {"bfloat16"}
            if missing := needed - offered - unknown:
                gaps[registration, target.backend][target] = missing
    for (registration, backend), by_build in gaps.items():
        dtypes = ordered(dtype for missing in by_build.values() for dtype in missing)
        demand = next(demand for demand in wanted if {*dtypes} & {*demand.dtypes})
        why = "works in place" if demand.in_place else "is on AMP's white list"
        sites = tree.site(registration), Site(str(demand.path), demand.line, f"{demand.op} {why}")
        where = described(list(by_build))
        effect = "AMP cannot cast around it" if demand.in_place else "AMP cannot speed it up"
        if tree.audits(*sites):
            # A list for ROCm alone changes only with the others, since nvcc cannot vouch for it.
            is_rocm = all(target.build == "ROCm" for target in by_build)
            together = [each for each, on in gaps if on == backend and (is_rocm or each is registration)]
            fix, remark = remedy.mend({each: gaps[each, backend] for each in together})
            yield Diagnostic(
                sites[0],
                f"{name} lacks {listed(dtypes)} on {where}; it {why}, so {effect}",
                related=sites[1:],
                kernels=(KernelRef(name, backend),),
                details={
                    "advice": f"register {name}, and its grad kernel, for {listed(dtypes)}",
                    "fix": remark,
                },
                fix=fix,
                fix_risk=DTYPE_RISK,
                identity=(name, where),
            )
