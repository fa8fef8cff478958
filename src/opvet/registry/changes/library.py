"""From a git revision to the kernels that the work tree has changed since."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from opvet.errors import OpvetError
from opvet.registry.changes.differences import differing_parts
from opvet.registry.changes.layers import TRACED_FOLDERS
from opvet.registry.changes.operators import OpCode, changed_entries
from opvet.registry.changes.parts import Part, PartReader
from opvet.registry.changes.reach import Reach
from opvet.registry.contexts import Contexts, backend_contexts
from opvet.registry.folders import is_test_path, paddle_root, read_sources
from opvet.registry.ops import Op, yaml_files
from opvet.registry.reader import Reader
from opvet.registry.tree import TreeRegistry, existing
from opvet.source.file import SourceFile
from opvet.source.files import is_source
from opvet.source.git import Git
from opvet.source.tree import SourceTree

KernelKey = tuple[str, str]  # a name and a backend


@dataclass(frozen=True)
class Changes:
    kernels: Mapping[str, frozenset[str]]  # each name, with the backends whose code the diff reaches
    unexplained: tuple[str, ...]  # the changed C++ and CUDA files that reach no kernel, or cannot be read
    sources: tuple[Path, ...] = ()  # the changed ones that do reach a kernel


def changed_kernels(tree: Path, rev: str) -> Changes:
    """The kernels that differ between a Paddle tree and the commit at which its HEAD parted from `rev`.

    Files are named from `tree`. Raises OpvetError if git cannot say what has changed.
    """
    root = existing(tree)
    if paddle_root(root) != root:
        raise OpvetError(f"--changed: {tree} is not the root of a Paddle tree, which holds paddle/phi")
    git = Git(root, "--changed")
    changed = {name: old for name, old in git.changed_files(rev).items() if _is_read(name)}
    if not changed:
        return Changes({}, ())
    ids = {name: old for name, old in changed.items() if old}
    old_contents = dict(zip(ids, git.contents(list(ids.values())), strict=True))
    sources = [name for name in changed if is_source(name)]
    folders = [root / name for name in TRACED_FOLDERS if (root / name).is_dir()]
    registry = TreeRegistry(read_sources(root, folders), yaml_files(root))
    keys, explained = _reached_from_sources(registry, sources, old_contents)
    for name in changed.keys() - sources:
        keys |= _kernels_of(changed_entries(registry.ops, root / name, old_contents.get(name, b"")), registry)
    backends = defaultdict(set)
    for name, backend in sorted(keys):
        backends[name].add(backend)
    unread = {name for name, _ in registry.unread}
    return Changes(
        {name: frozenset(found) for name, found in backends.items()},
        tuple(sorted(name for name in sources if name not in explained or name in unread)),
        tuple(root / name for name in sorted(explained)),
    )


def _is_read(name: str) -> bool:
    return is_source(name) or name.endswith(".yaml")


def _reached_from_sources(
    registry: TreeRegistry, names: list[str], old_contents: dict[str, bytes]
) -> tuple[set[KernelKey], set[str]]:
    """The kernels, and the changed files that lead to one."""
    tree = registry.sources
    names = [name for name in names if name.startswith(TRACED_FOLDERS) and not is_test_path(name)]
    old = _old_version(tree, {name: old_contents[name] for name in names if name in old_contents})
    new = PartReader(tree, registry.sites)
    changed: list[Part] = []
    for name in names:
        before = old.parts(old.tree.files[name]) if name in old_contents else []
        changed += differing_parts(before, new.parts(tree.files[name]) if name in tree.files else [])
    keys, explained = _reached(registry, new, changed)
    # A change that leads nowhere may have been misread, and one source has few enough kernels to try all.
    idle = [tree.files[name] for name in names if name in tree.files and name not in explained]
    if whole := [part for file in idle if _is_kernel_source(file) for part in new.parts(file)]:
        return _reached(registry, new, changed + whole)
    return keys, explained


def _is_kernel_source(file: SourceFile) -> bool:
    return file.name.startswith("paddle/phi/kernels/") and not file.is_header


def _reached(registry: TreeRegistry, new: PartReader, changed: list[Part]) -> tuple[set[KernelKey], set[str]]:
    reach, op_code = Reach(new, changed), OpCode(registry.ops)
    found = {
        part: _registered(part, contexts) | _kernels_of(op_code.served_by(part), registry)
        for part, contexts in reach.contexts.items()
    }
    leading = reach.leading_to(part for part, keys in found.items() if keys)
    return set().union(*found.values()), {part.file.name for part in changed if part in leading}


def _old_version(tree: SourceTree, contents: dict[str, bytes]) -> PartReader:
    """The changed files as they were, among the headers whose macros they may use."""
    headers = {
        name: file.content
        for name, file in tree.files.items()
        if b"define" in file.content and file.is_header
    }
    overlay = {tree.path(name): content for name, content in (headers | contents).items()}
    old = SourceTree(tree.root, overlay=overlay, members=overlay)
    return PartReader(old, Reader(old).sites())


def _registered(part: Part, contexts: Contexts) -> set[KernelKey]:
    if not (each := part.registration):
        return set()
    return {(each.name, backend) for backend, _ in each.backends if contexts & backend_contexts(backend)}


def _kernels_of(ops: list[Op], registry: TreeRegistry) -> set[KernelKey]:
    """On every backend."""
    registrations = (each for op in ops for name in op.kernels for each in registry.by_name.get(name, ()))
    return {(each.name, backend) for each in registrations for backend, _ in each.backends}
