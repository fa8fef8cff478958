"""Builds the op on first import, and says in NumPy what it should compute."""

from pathlib import Path

import numpy as np
from paddle.utils.cpp_extension import load

HERE = Path(__file__).parent
(HERE / "build").mkdir(exist_ok=True)
leaky = load("leaky_kernels", [str(HERE / "leaky.cc")], build_directory=str(HERE / "build")).leaky


def leaky_reference(x, slope):
    return np.where(x > 0, x, slope * x)
