"""NumPy operators that say what is right. They need no Paddle, and run on Python 3.9."""

from opvet.reference.elementwise import elementwise_backward, elementwise_forward
from opvet.reference.lookup import elementwise_rules
from opvet.reference.pooling import (
    pool_backward,
    pool_backward_at,
    pool_forward,
    pool_forward_at,
    pool_indices,
    pool_indices_at,
)
from opvet.reference.precision import round_to_dtype
from opvet.reference.slicing import (
    set_value_backward,
    set_value_forward,
    strided_slice_backward,
    strided_slice_forward,
)
from opvet.reference.windows import pool_is_defined, pool_shape

__all__ = [
    "elementwise_backward",
    "elementwise_forward",
    "elementwise_rules",
    "pool_backward",
    "pool_backward_at",
    "pool_forward",
    "pool_forward_at",
    "pool_indices",
    "pool_indices_at",
    "pool_is_defined",
    "pool_shape",
    "round_to_dtype",
    "set_value_backward",
    "set_value_forward",
    "strided_slice_backward",
    "strided_slice_forward",
]
