"""The values that the analysis follows. Anything else is None."""

from typing import NamedTuple

WHOLE = "numel"
ANY_AXIS = "?"
SCALAR = "scalar"
LOCAL = "local "  # starts the name of a tensor whose shape is not that of any parameter
VIEW = f"{LOCAL}view of "


class Extent(NamedTuple):
    """Something that can be zero: a tensor's element count, one of its axes, or an integer parameter."""

    owner: str
    axis: str = WHOLE


Extents = frozenset[Extent]
NOTHING: Extents = frozenset()
# Two facts that name no tensor. They stand among those that do, since they travel the same way.
CONSIDERED = Extent("<some tensor's size was tested for zero>")
OPAQUE = Extent("<a size that cannot be traced is not zero>")


class Size(NamedTuple):
    """An integer. It is zero whenever one of `zero_with` is; so if it is not, none of them is."""

    zero_with: Extents = NOTHING
    from_shape: bool = False  # computed from some tensor's shape, in whatever way
    constant: int | None = None
    rank: bool = False  # the rank, or the rank less `-constant`: as a subscript it names an axis from the end
    rank_of: str = ""  # in shape inference, the tensor whose rank this is


class Tensor(NamedTuple):
    """A tensor, a pointer to one, or a list of them."""

    name: str


class Dims(NamedTuple):
    owner: str
    exact: bool = True  # its axes are numbered as the tensor's


class Buffer(NamedTuple):
    """A pointer into a tensor, or a vector with as many items as a size."""

    tensor: str
    empty_with: Extents


class Instance(NamedTuple):
    """An object that may be called."""

    record: str


class Test(NamedTuple):
    """A condition: what is known not to be zero on each side, and what it finds empty when true."""

    if_true: Extents = NOTHING
    if_false: Extents = NOTHING
    empty_if_true: Extents = NOTHING
    empty_if_false: Extents = NOTHING

    def negated(self) -> "Test":
        return Test(self.if_false, self.if_true, self.empty_if_false, self.empty_if_true)


Value = Size | Tensor | Dims | Buffer | Instance | Test | None
INTEGER = Size()
RANK = Size(constant=0, rank=True)
MIRRORED = {"<": ">", ">": "<", "<=": ">=", ">=": "<=", "==": "==", "!=": "!="}
COMPARISONS = frozenset(MIRRORED)


def size_of(owner: str, axis: str = WHOLE) -> Size:
    return Size(frozenset({Extent(owner, axis)}), axis != SCALAR)


def uncovered(extents: Extents, facts: Extents) -> Extents:
    """Those that may still be zero."""
    if not facts:
        return extents
    return frozenset(e for e in extents if e not in facts and Extent(e.owner) not in facts)


def any_of(values: list[Value]) -> Size:
    """A product, a minimum or a launch grid: zero if any part is."""
    sizes = [value for value in values if isinstance(value, Size)]
    return Size(NOTHING.union(*(size.zero_with for size in sizes)), any(size.from_shape for size in sizes))


def blurred(*values: Value) -> Size:
    """An integer made from these in a way that need not be zero with them."""
    return Size(from_shape=any(is_shaped(value) for value in values))


def is_shaped(value: Value) -> bool:
    return isinstance(value, Tensor | Dims) or (isinstance(value, Size) and value.from_shape)


def as_test(value: Value) -> Test:
    if isinstance(value, Test):
        return value
    return compare("!=", value, Size(constant=0)) if isinstance(value, Size) else Test()


def compare(operator: str, left: Value, right: Value) -> Test:
    one, other = _bound(operator, left, right), _bound(MIRRORED[operator], right, left)
    return Test(*(a | b for a, b in zip(one, other, strict=True)))


def _bound(operator: str, size: Value, limit: Value) -> Test:
    """What `size operator limit` says of `size`. An unknown limit is taken to be positive."""
    if operator == "==" and size == RANK and limit == Size(constant=0):
        return Test(frozenset({CONSIDERED, OPAQUE}))  # a tensor with no axes has one element
    if not isinstance(size, Size) or not (size.zero_with or size.from_shape):
        return Test()
    if operator in ("<", "<=", "!="):
        return _bound({"<": ">=", "<=": ">", "!=": "=="}[operator], size, limit).negated()
    constant = limit.constant if isinstance(limit, Size) and not limit.rank else None
    if (operator, constant) in ((">", 0), (">=", 1), ("==", 0)):
        marks = {CONSIDERED} if size.zero_with else {CONSIDERED, OPAQUE}
        test = Test(
            size.zero_with | marks if size.from_shape else size.zero_with, empty_if_false=size.zero_with
        )
        return test.negated() if operator == "==" else test
    if constant is not None and constant <= 0:
        return Test()
    return Test(size.zero_with) if operator == ">" or not is_shaped(limit) else Test()


def both(left: Test, right: Test) -> Test:
    """`left && right`. In `out && out->numel() == 0`, the false side counts as guarded."""
    empty = (
        NOTHING if left.empty_if_true and right.empty_if_true else left.empty_if_true | right.empty_if_true
    )
    return Test(
        left.if_true | right.if_true,
        left.if_false | right.if_false,
        empty,
        left.empty_if_false | right.empty_if_false,
    )


def merge(one: Value, one_facts: Extents, other: Value, other_facts: Extents) -> Value:
    """A variable after two paths meet. It can be zero if it can be on either."""
    if isinstance(one, Size) and isinstance(other, Size):
        can_be_zero = uncovered(one.zero_with, one_facts) | uncovered(other.zero_with, other_facts)
        return Size(can_be_zero, one.from_shape or other.from_shape)
    if isinstance(one, Size) or isinstance(other, Size):
        return (
            blurred(one, other) if one is None or other is None else other if isinstance(one, Size) else one
        )
    return other if one is None else one
