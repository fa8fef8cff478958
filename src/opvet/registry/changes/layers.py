"""The folders of a Paddle tree that a change is traced through."""

RULE_FOLDERS = ("paddle/fluid/primitive/", "paddle/fluid/prim/")
# Kernels, shape inference and composite rules, with their helpers.
OPERATOR_FOLDERS = ("paddle/phi/kernels/", "paddle/phi/infermeta/", "paddle/fluid/operators/", *RULE_FOLDERS)
# With what those are built on. The rest of the tree calls kernels, and is not called by them.
TRACED_FOLDERS = ("paddle/phi/", "paddle/common/", "paddle/utils/", *OPERATOR_FOLDERS)
# It chooses among kernels, by the lists of a device's ops say, and is no part of the kernel that it chooses.
DISPATCHER = "paddle/phi/core/kernel_factory.cc"
