"""The smallest tensor that an overflow goes wrong for, in elements and in bytes."""

import math

from opvet.audit.int32.bounds import TYPICAL, Scale
from opvet.audit.int32.hazards import Hazard
from opvet.source.integers import builtin_type

_BYTES = {
    **dict.fromkeys(("bool", "__nv_fp8_e4m3", "__nv_fp8_e5m2"), 1),
    **dict.fromkeys(
        ("half", "__half", "Half", "float16", "bfloat16", "BFloat16", "__nv_bfloat16", "nv_bfloat16"), 2
    ),
    **dict.fromkeys(("float", "half2", "__half2", "__nv_bfloat162"), 4),
    **dict.fromkeys(("double", "float2", "int2", "uint2"), 8),
    **dict.fromkeys(("float4", "int4", "uint4", "double2", "longlong2", "ulonglong2", "uint128_t"), 16),
}
_UNITS = ("bytes", "KiB", "MiB", "GiB", "TiB")


def bytes_of(element: str) -> int:
    """The size of an element type, or 0 where it is not known."""
    integer = builtin_type(element)
    return integer.bits // 8 if integer else _BYTES.get(element, 0)


def breaking_size(hazard: Hazard) -> str:
    value, first_bad = hazard.value, hazard.limit + 1
    if hazard.near_limit:
        return f"a count within one step of {first_bad:,}, {_in_bytes(hazard, first_bad)}"
    sized = [atom for atom in value.atoms if atom.kind >= Scale.OPEN]
    needed = first_bad if value.varies else math.ceil(first_bad / min(value.factor, 1.0))
    if needed > 2**36:
        return f"a product of {first_bad:,}, at least {_in_bytes(hazard, first_bad)}"
    if len(sized) == 1 and sized[0].kind is Scale.COUNT and not value.varies and value.factor < TYPICAL:
        # A larger factor may only stand in for a number that is not known.
        needed = math.ceil(first_bad / value.factor)
    if len(value.atoms) == 1 and not value.varies and (what := _one_axis(hazard)):
        return f"{what} of {needed:,}, at least {_in_bytes(hazard, needed)}"
    # An offset is one less than the count that it indexes.
    if value.varies:
        needed += 1
    size = f"{needed:,} elements, {_in_bytes(hazard, needed)}"
    if (
        len(sized) > 1
        and not value.varies
        and all(atom.kind is Scale.DIMENSION and atom.tensor for atom in sized)
    ):
        return f"{size}, as with two of the dimensions at {math.isqrt(needed - 1) + 1:,}"
    return size


def _one_axis(hazard: Hazard) -> str:
    [atom] = hazard.value.atoms
    if atom.kind is Scale.DIMENSION or atom.over:
        return "a dimension"
    return "a stride" if atom.is_stride else ""


def _in_bytes(hazard: Hazard, elements: int) -> str:
    """For the narrowest type that it is seen to index, or else for float32."""
    known = sorted(
        (bytes_of(target.element), target.element) for target in hazard.targets if bytes_of(target.element)
    )
    width, element = known[0] if known else (4, "float32")
    power = min(int(math.log(elements * width, 1024) + 1e-9), len(_UNITS) - 1)
    return f"{elements * width / 1024**power:.4g} {_UNITS[power]} of {element}"
