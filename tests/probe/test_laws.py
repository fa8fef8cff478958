from hypothesis import given
from hypothesis import strategies as st

from opvet.probe.outcome import blame
from opvet.probe.worker.laws import extrapolate, extrapolate_shapes


@given(st.integers(-9, 9), st.integers(-99, 99), st.integers(0, 2**40))
def test_a_line_is_followed_exactly(slope, start, size):
    assert extrapolate([2, 4, 10], [start + slope * n for n in (2, 4, 10)], size) == start + slope * size


def test_no_law_comes_from_a_curve_a_change_of_rank_or_an_unknown_extent():
    assert extrapolate([1, 2, 3], [1, 4, 9], 4) is None
    assert extrapolate_shapes([1, 2, 3], [[[]], [[2]], [[3]]], 4) is None
    assert extrapolate_shapes([1, 2, 3], [[[-1]]] * 3, 4) is None


def test_blame_skips_the_frames_that_many_operators_share():
    log = """C++ Traceback (most recent call last):
0   paddle::pybind::eager_api_mode(_object*, _object*, _object*)
1   paddle::experimental::mode(paddle::Tensor const&, int, bool)
2   void phi::ModeKernel<float, phi::CPUContext>(phi::CPUContext const&, phi::DenseTensor const&)
3   void phi::FullKernel<float, phi::CPUContext>(phi::CPUContext const&)
4   float* phi::DenseTensor::data<float>()

Error Message Summary:"""
    assert blame(log) == ("phi::ModeKernel", "mode")
    assert blame("Segmentation fault") == ("", "")
