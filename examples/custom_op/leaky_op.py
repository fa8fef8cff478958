"""Builds the op on first import."""

from pathlib import Path

from paddle.utils.cpp_extension import load

HERE = Path(__file__).parent
(HERE / "build").mkdir(exist_ok=True)
leaky = load("leaky_kernels", [str(HERE / "leaky.cc")], build_directory=str(HERE / "build")).leaky
