"""Find defects in C++ and CUDA kernel sources, with no build and no GPU."""

from opvet.audit.attachments import attach
from opvet.audit.fixes.patch import Patch
from opvet.audit.library import audit, fix
from opvet.audit.manual import explain, rule_docs

__all__ = ["Patch", "attach", "audit", "explain", "fix", "rule_docs"]
