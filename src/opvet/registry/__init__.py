"""Kernels and operators, from a source tree or a live build."""

from opvet.registry.listing import kernels
from opvet.registry.model import Basis, Kernel, Registry, Role, Unread

__all__ = ["Basis", "Kernel", "Registry", "Role", "Unread", "kernels"]
