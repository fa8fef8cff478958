"""Cut a source tree down to the kernels that inference, or one model, needs."""

from opvet.prune.keeplist import KeepList, KeptKernel, read_keep_list
from opvet.prune.library import prune, undo
from opvet.prune.plan import FileChange, Kept, KernelBuild, Plan, Verification
from opvet.prune.tracer.library import Trace, trace

__all__ = [
    "FileChange",
    "KeepList",
    "Kept",
    "KeptKernel",
    "KernelBuild",
    "Plan",
    "Trace",
    "Verification",
    "prune",
    "read_keep_list",
    "trace",
    "undo",
]
