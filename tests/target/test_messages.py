"""Reading Paddle's errors, crash reports and kernel log."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opvet.target.messages import (
    Crash,
    error_summary,
    is_device_error,
    kernels_in_log,
    missing_dtype,
    read_crash,
    stack_in,
)

CRASH = """C++ Traceback (most recent call last):
0   paddle::pybind::eager_api_mode(_object*, _object*, _object*)
1   paddle::experimental::mode(paddle::Tensor const&, int, bool)
2   void phi::ModeKernel<float, phi::CPUContext>(phi::CPUContext const&, phi::DenseTensor const&)
3   void phi::FullKernel<float, phi::CPUContext>(phi::CPUContext const&)
4   float* phi::DenseTensor::data<float>()

Error Message Summary:
  [SignalInfo: *** SIGSEGV (@0x7f00) received by PID 1 (TID 0x7feb) from PID 0 ***]"""


def test_a_crash_skips_the_frames_that_many_operators_share():
    assert read_crash(CRASH) == Crash("phi::ModeKernel", "mode", 0x7F00)
    assert read_crash("Segmentation fault") == Crash()


@given(st.integers(0, len(CRASH)), st.text(max_size=20))
def test_a_report_that_was_cut_short_names_no_other_operator(length, noise):
    assert "mode".startswith(read_crash(f"{noise}\n{CRASH[:length]}").op)


@pytest.mark.parametrize(
    ("text", "by_device"),
    [
        ("(External) CUDA error(9), invalid configuration argument.", True),
        ("(External) CUBLAS error(13).", True),
        ("(External)  Hip error(1), invalid argument.", True),
        ("(External)  CustomDevice error, the error code is : 2.", True),
        ("In user code:\n\n    ExternalError: CUDNN error(3), CUDNN_STATUS_BAD_PARAM.", True),
        ("parallel_for failed: cudaErrorInvalidConfiguration: invalid argument", True),
        ("(InvalidArgument) The CUDA error flag must be set.", False),
        ("(External) For batch [0]: U(1, 1) is zero, singular U.", False),
    ],
)
def test_an_error_of_the_device_is_told_from_a_refusal(text, by_device):
    assert is_device_error(OSError(text)) is by_device


@given(st.text())
def test_a_summary_is_one_short_line(text):
    summary = error_summary(ValueError(text))
    assert summary.startswith("ValueError: ")
    assert "\n" not in summary


def test_the_log_gives_the_kernel_and_not_the_op():
    log = (
        "I1226 08:31:08.9 1 backward_api.cc:61833] set_value_with_tensor_grad API kernel key: [CPU, NCHW]\n"
        'I1226 08:31:08.9 1 backward_api.cc:61840] set_value_grad kernel: {"input":[]}\n'
    )
    assert kernels_in_log(log) == ["set_value_grad"]


def test_a_stack_has_only_the_functions_of_phi():
    assert stack_in(CRASH) == ("phi::ModeKernel", "phi::FullKernel", "phi::DenseTensor::data")
    assert stack_in("1   phi::Number in an error with no stack") == ()


@pytest.mark.parametrize(
    ("summary", "dtype"),
    [
        ("The kernel with key (CPU, Undefined(AnyLayout), int8) of kernel `a` is not registered.", "int8"),
        (
            "Check data type error for op: a, input: x, x.dtype: complex64, and expected_dtype: int8",
            "complex64",
        ),
        ("The x.dtype: int8 is not the weight's", ""),
    ],
)
def test_the_dtype_that_a_kernel_lacks(summary, dtype):
    assert missing_dtype(summary) == dtype
