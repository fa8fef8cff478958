"""A registry as a person reads it."""

from collections import Counter
from collections.abc import Iterator, Sequence

from opvet.registry.dtypes import ordered
from opvet.registry.model import Basis, Kernel, Registry

_SHORT = (
    ("float8_e4m3fn", "e4m3"),
    ("float8_e5m2", "e5m2"),
    ("bfloat", "bf"),
    ("float", "f"),
    ("complex", "c"),
    ("uint", "u"),
    ("int", "i"),
    ("pstring", "str"),
)


def dtype_table(kernels: Sequence[Kernel]) -> Iterator[str]:
    """A row for each kernel. A dtype is written out in its own column, so no row needs the heading."""
    columns = {dtype: _short(dtype) for dtype in ordered(d for kernel in kernels for d in kernel.dtypes)}
    has_places = any(kernel.path for kernel in kernels)
    rows = [["kernel", "backend", "role", "dtypes", "place" if has_places else ""]]
    for kernel in kernels:
        cells = (
            short if dtype in kernel.dtypes else ".".ljust(len(short)) for dtype, short in columns.items()
        )
        backend = (
            kernel.backend
            if kernel.layout in ("ALL_LAYOUT", "ONEDNN")
            else f"{kernel.backend}/{kernel.layout}"
        )
        place = f"{kernel.path}:{kernel.line}" if kernel.path else ""
        rows.append(
            [
                kernel.name,
                backend,
                f"{kernel.role}*" if _is_guessed(kernel) else kernel.role,
                " ".join(cells) if kernel.dtypes else "at run time",
                f"{place}  if {kernel.condition}" if kernel.condition else place,
            ]
        )
    widths = [max(len(row[column]) for row in rows) for column in range(4)]
    for row in rows:
        yield "  ".join([*map(str.ljust, row, widths), row[-1]]).rstrip()


def summary(registry: Registry) -> Iterator[str]:
    kernels = registry.kernels
    backends = ", ".join(
        f"{name} {count:,}" for name, count in Counter(k.backend for k in kernels).most_common()
    )
    names = {kernel.name for kernel in kernels}
    yield f"{registry.origin}: {len(kernels):,} kernels under {len(names):,} names ({backends})"
    if any(map(_is_guessed, kernels)):
        hint = "" if any(k.role_from is Basis.YAML for k in kernels) else " (see --ops-yaml)"
        yield f"* the role comes from a name, not from the ops YAML{hint}"
    if registry.unread:
        yield f"{len(registry.unread)} could not be read"


def _is_guessed(kernel: Kernel) -> bool:
    return kernel.role_from in (Basis.NAME, Basis.FILE)


def _short(dtype: str) -> str:
    return next((dtype.replace(long, short) for long, short in _SHORT if dtype.startswith(long)), dtype)
