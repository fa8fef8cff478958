"""The kernels that a diff reaches."""

from opvet.registry.changes.library import Changes, changed_kernels

__all__ = ["Changes", "changed_kernels"]
