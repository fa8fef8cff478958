import inspect

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from numpy.testing import assert_allclose

from opvet.reference import elementwise_backward, elementwise_forward, elementwise_rules

torch = pytest.importorskip("torch")
F = torch.nn.functional

RULES = elementwise_rules()
IN_TORCH = {
    "scale": lambda x, scale=1, bias=0, bias_after_scale=True: scale * x + bias * (bias_after_scale or scale),
    "gelu": lambda x, approximate=False: F.gelu(x, approximate="tanh" if approximate else "none"),
    "log_sigmoid": F.logsigmoid,
    "imag": lambda x: (x + 0j).imag,
    "silu": lambda x: x * x.sigmoid(),
}
DOMAINS = dict.fromkeys(["sqrt", "rsqrt", "log", "log2", "log10", "log1p", "acosh", "pow"], (1.1, 4))
DOMAINS |= dict.fromkeys(["asin", "acos", "atanh"], (-0.9, 0.9))
CASES = [(name, False, {}) for name in RULES]
CASES += [(name, True, {}) for name in elementwise_rules(for_complex=True)]
CASES += [
    ("scale", True, {"scale": 3, "bias": 2, "bias_after_scale": False}),
    ("gelu", False, {"approximate": True}),
    ("softplus", False, {"beta": 2, "threshold": 3}),
    ("leaky_relu", False, {"negative_slope": 0.3}),
    ("elu", False, {"alpha": 0.5}),
]


def assert_agrees(name, inputs, attributes):
    tensors = [torch.tensor(values, requires_grad=True) for values in inputs]
    out = (IN_TORCH.get(name) or getattr(torch, name, None) or getattr(F, name))(*tensors, **attributes)
    out_grad = torch.randn(out.shape, dtype=out.dtype, generator=torch.Generator().manual_seed(0))
    out.backward(out_grad)
    close = {"rtol": 1e-7, "atol": 1e-9, "strict": True}
    assert_allclose(elementwise_forward(RULES[name], inputs, **attributes), out.detach().numpy(), **close)
    gradients = elementwise_backward(RULES[name], inputs, out_grad.numpy(), **attributes)
    for gradient, tensor in zip(gradients, tensors, strict=True):
        assert_allclose(gradient, tensor.grad.resolve_conj().numpy(), **close)


@pytest.mark.parametrize(("name", "is_complex", "attributes"), CASES, ids=str)
@settings(max_examples=8)
@given(mutually_broadcastable_shapes(num_shapes=2, base_shape=(2, 3), min_side=1), st.integers(0, 999))
def test_rule_agrees_with_torch(name, is_complex, attributes, shapes, seed):
    random = np.random.default_rng(seed)
    count = 1 + ("y" in inspect.signature(RULES[name]).parameters)
    if is_complex:
        inputs = [random.normal(size=s) + 1j * random.normal(size=s) for s in shapes.input_shapes[:count]]
    else:
        inputs = [random.uniform(*DOMAINS.get(name, (-7, 7)), size=s) for s in shapes.input_shapes[:count]]
    assert_agrees(name, [np.asarray(values) for values in inputs], attributes)


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("pow", [[0.0, 0, 0, 2], [0.0, 1, 2, 0]]),
        ("abs", [[0j, 3 + 4j]]),
        ("maximum", [[1.0, 2], [1.0, 1]]),
        ("multiply", [[2.0, 3], [1 + 2j]]),
        ("add", [np.zeros((0, 3)), [1.0, 2, 3]]),
    ],
)
def test_zeros_ties_mixed_and_empty_operands(name, inputs):
    assert_agrees(name, [np.array(values) for values in inputs], {})


def test_the_gradient_of_a_complex_square_takes_the_conjugate():
    assert elementwise_backward(RULES["square"], [1 + 2j], 1) == [2 - 4j]
