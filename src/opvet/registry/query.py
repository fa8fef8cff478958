"""`kernels`: list and filter a registry."""

import os
from collections.abc import Collection, Iterable
from dataclasses import replace
from fnmatch import fnmatchcase

from opvet.errors import OpvetError
from opvet.registry.dtypes import checked
from opvet.registry.live import read_live
from opvet.registry.model import Kernel, Registry, Role, on_backend
from opvet.registry.ops import read_ops
from opvet.registry.suggest import did_you_mean
from opvet.registry.tree import chosen_yaml, existing, is_under, read_tree


def kernels(
    tree: str | os.PathLike[str] | None = None,
    *,
    python: str | os.PathLike[str] | None = None,
    names: Collection[str] = (),
    backends: Collection[str] = (),
    dtypes: Collection[str] = (),
    roles: Collection[Role] = (),
    ops_yaml: str | os.PathLike[str] | None = None,
) -> Registry:
    """List the kernels of a source tree or, with no tree, of the Paddle that `python` has.

    A kernel is listed if it matches one value of each filter given; `names` are globs. `ops_yaml` is a
    Paddle tree or its YAML folder, to take roles from. Raises OpvetError when nothing is selected.
    """
    if tree is not None and python is not None:
        raise OpvetError("give a source tree or --python, not both")
    wanted = checked(dtypes)
    if tree is None:
        registry = read_live(python, read_ops(chosen_yaml(ops_yaml)) if ops_yaml else [])
    else:
        registry = _read_source(tree, ops_yaml)
    check_backends(backends, {kernel.backend for kernel in registry.kernels}, registry.origin)
    selected = [
        kernel
        for kernel in _named(registry, names)
        if (not backends or on_backend(kernel.backend, backends))
        and (not wanted or wanted & {*kernel.dtypes})
        and (not roles or kernel.role in roles)
    ]
    if not selected:
        raise OpvetError(f"no kernel in {registry.origin} matches all of the filters")
    return replace(registry, kernels=tuple(selected))


def check_backends(asked: Iterable[str], known: Collection[str], origin: str) -> None:
    for backend in asked:
        if not any(on_backend(name, [backend]) for name in known if name != "ALL_BACKEND"):
            raise OpvetError(f"{origin} has no backend {backend!r}; it has {', '.join(sorted(known))}")


def _named(registry: Registry, globs: Collection[str]) -> list[Kernel]:
    known = {kernel.name for kernel in registry.kernels}
    chosen = set() if globs else known
    for glob in globs:
        if not (matched := {name for name in known if fnmatchcase(name, glob)}):
            raise OpvetError(f"no kernel in {registry.origin} is named {glob!r}{did_you_mean(glob, known)}")
        chosen |= matched
    return [kernel for kernel in registry.kernels if kernel.name in chosen]


def _read_source(tree: str | os.PathLike[str], ops_yaml: str | os.PathLike[str] | None) -> Registry:
    path = existing(tree)
    registry = read_tree(path, ops_yaml)
    files = {name for name in registry.by_file if is_under(registry.sources, name, path)}
    found = [
        kernel
        for registration in registry.registrations
        if registration.site.file.name in files
        for kernel in registry.kernels(registration)
    ]
    unread = [unread for name, unread in registry.unread if is_under(registry.sources, name, path)]
    if not found:
        causes = "".join(f"\n  not read: {each.path}:{each.line}: {each.reason}" for each in unread[:10])
        readable = " that can be read" if unread else ""
        raise OpvetError(f"{tree} has no kernel registration{readable}{causes}")
    found.sort(key=lambda kernel: (kernel.name, kernel.backend, kernel.layout))
    return Registry(tuple(found), tuple(unread), os.fspath(tree))
