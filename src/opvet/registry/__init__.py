"""Kernels and operators, from a source tree or a live build."""

from opvet.registry.model import Basis, Kernel, Registry, Role, Unread
from opvet.registry.query import kernels

__all__ = ["Basis", "Kernel", "Registry", "Role", "Unread", "kernels"]
