"""Vet tensor operators: probe a build, audit its sources, prune its kernels."""

from opvet.errors import OpvetError

__all__ = ["OpvetError", "__version__"]
__version__ = "0.1.0"
