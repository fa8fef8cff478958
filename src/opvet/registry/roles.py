"""Which kernels are forward and which backward, and which computes whose gradient."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from opvet.registry.model import Basis, Role
from opvet.registry.ops import Op

_STORAGE = r"(?:_(?:sr|raw|coo|csr|dense|v\d))*"
_GRADIENT = re.compile(rf"(?P<stem>.+?)_(?:double_|triple_)?grad\d?(?P<tail>{_STORAGE}|_with_\w+)")
# An optimizer's name says how the gradient that it is given is stored.
_OPTIMIZER = re.compile(r"_param_(sparse|dense)_grad$")
_BACKWARD_FILE = re.compile(r"_grad(_kernel|_op)?\.[\w.]+$")
_ORDINALS = {"_grad": "_double_grad", "_double_grad": "_triple_grad"}


def named_backward(name: str) -> bool:
    return bool(_GRADIENT.fullmatch(name)) and not _OPTIMIZER.search(name)


class Roles:
    def __init__(self, ops: Iterable[Op], registered: Collection[str]) -> None:
        self._registered = registered
        self._users: dict[str, list[Op]] = defaultdict(list)
        self._backward_ops: dict[tuple[str, bool], list[Op]] = defaultdict(list)
        for op in ops:
            for kernel in op.kernels:
                self._users[kernel].append(op)
            if op.is_backward:
                self._backward_ops[op.name, op.is_sparse].append(op)

    def users(self, name: str) -> list[Op]:
        """The operators that run a kernel."""
        return self._users.get(name, [])

    def role(self, name: str, file: str = "") -> tuple[Role, Basis]:
        directions = {op.is_backward for op in self.users(name)}
        if len(directions) == 2:
            return Role.BOTH, Basis.YAML
        if directions:
            return Role.BACKWARD if directions.pop() else Role.FORWARD, Basis.YAML
        if named_backward(name):
            return Role.BACKWARD, Basis.NAME
        # Without the YAML, a forward kernel that merely shares such a file would be misjudged.
        if self._users and _BACKWARD_FILE.search(file) and "grad" not in name:
            return Role.BACKWARD, Basis.FILE
        return Role.FORWARD, Basis.NAME

    def gradients(self, name: str) -> dict[str, Basis]:
        """The registered kernels that compute this one's gradient, and what each link rests on."""
        named = [twin for twin in _gradient_names(name) if twin in self._registered]
        linked = []
        for op in self.users(name):
            for backward in self._backward_ops.get((op.backward, op.is_sparse), ()):
                linked += _counterparts(name, op.kernels, backward.kernels)
        if linked:
            return {twin: Basis.YAML for twin in linked if twin in self._registered}
        return {twin: Basis.NAME for twin in named if self.role(twin)[0] is not Role.FORWARD}


def _gradient_names(name: str) -> list[str]:
    names = [f"{name}_grad"]
    if match := re.fullmatch(r"(.+)(_sr|_coo|_csr)", name):
        names.append(f"{match[1]}_grad{match[2]}")
    for suffix, following in reversed(_ORDINALS.items()):
        if name.endswith(suffix):
            return [*names, name.removesuffix(suffix) + following]
    return names


def _counterparts(name: str, forward: tuple[str, ...], backward: tuple[str, ...]) -> list[str]:
    """Which of a backward op's kernels go with `name`, one of its forward op's kernels."""
    if twins := [twin for twin in _gradient_names(name) if twin in backward]:
        return twins
    return list(backward[:1]) if name == forward[0] else []
