"""The formulas that judge special values, against PyTorch."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from opvet.reference.formulas import FORMULAS

LOGITS = np.array([[0.5, -300.0, 2.0], [1000.0, -1.0, -0.5]])
CLASSES, SIGNS = np.array([1, 2]), np.array([[1.0, 1.0, -1.0], [-1.0, 1.0, 1.0]])
PEERS = {
    "logsumexp": (lambda x: torch.logsumexp(x, (0, 1)),),
    "logcumsumexp": (lambda x: torch.logcumsumexp(x.flatten(), 0),),
    "log_softmax": (lambda x: x.log_softmax(-1),),
    "softmax": (lambda x: x.softmax(-1),),
    "softmax_with_cross_entropy": (
        lambda x, y: functional.cross_entropy(x, y, reduction="none")[:, None],
        CLASSES,
    ),
    "cross_entropy": (functional.cross_entropy, CLASSES, np.array([1.0, 2.0, 3.0])),
    "binary_cross_entropy_with_logits": (functional.binary_cross_entropy_with_logits, (SIGNS + 1) / 2),
    "soft_margin_loss": (lambda x, y: functional.softplus(-x * y).mean(), SIGNS),
    "thresholded_relu": (lambda x: functional.threshold(x, 1.0, 0.0),),
    "swish": (functional.silu,),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula_holds_on_large_values_and_at_its_thresholds(name):
    peer, *others = PEERS.get(name) or (getattr(functional, name),)
    with np.errstate(all="ignore"):
        got = FORMULAS[name](LOGITS, *others)
    np.testing.assert_allclose(got, peer(*map(torch.tensor, (LOGITS, *others))), rtol=1e-6, atol=1e-9)
