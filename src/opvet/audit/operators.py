"""From a kernel's function to its ops in the YAML, and from an op to its shape inference."""

import os
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from opvet.audit import cache
from opvet.files import read_text
from opvet.registry.folders import paddle_root
from opvet.registry.ops import LazyOps, Op, yaml_files
from opvet.registry.reader import Reader
from opvet.source.files import UnreadableSource, is_header, is_source, walk
from opvet.source.function import Function, Scopes
from opvet.source.tree import SourceTree

_KERNELS = "paddle/phi/kernels"
_INFERENCE = "paddle/phi/infermeta"
_DEFINITION = re.compile(rb"\bvoid\s+(\w+)\s*\(")
_WORD = re.compile(rb"\w+")


class OpCatalog:
    """The ops of one Paddle tree. Each part is read when it is first asked for."""

    def __init__(self, root: Path, scopes: Scopes) -> None:
        self._root = root
        self._scopes = scopes
        self._tree = scopes.index.tree
        self._registered: dict[str, list[tuple[str, str]]] = {}

    def ops_of(self, function: Function) -> list[Op]:
        """The ops whose kernel a function is registered as."""
        kernels = {
            kernel
            for path in self._registering(function.path, function.name)
            for name, kernel in self._registrations(path)
            if name == function.name
        }
        return [op for kernel in sorted(kernels) for op in self._ops.with_kernel(kernel)]

    def forward_ops(self, backward: Op) -> list[Op]:
        """Several YAML files may describe the same op."""
        return [op for op in self._ops.named(backward.forward) if op.is_sparse == backward.is_sparse]

    def inference(self, name: str) -> Function | None:
        """The definition of an inference function, such as `DotInferMeta` or `sparse::Conv3dInferMeta`."""
        namespace, _, last = name.removeprefix("phi::").rpartition("::")
        paths = self._definitions.get(last, [])
        folder = self._root / _INFERENCE / namespace
        for path in [path for path in paths if Path(path).parent == folder] or paths:
            scope = self._scopes.scope(path)
            for declaration in scope.lookup(last):
                if declaration.body:
                    return scope.function(declaration)
        return None

    def state(self, path: str, name: str) -> str:
        """Changes with anything that can change what is known of a file's function. It parses nothing."""
        registering = [self._tree.digest(each) for each in self._registering(path, name)]
        return cache.digest(self._shared_state, registering)

    @cached_property
    def _shared_state(self) -> str:
        yaml = [(os.path.relpath(path, self._root), read_text(path)) for path in self._yaml]
        return cache.digest(yaml, [self._tree.digest(path) for path in self._inference_files])

    @cached_property
    def _yaml(self) -> list[Path]:
        return yaml_files(self._root)

    @cached_property
    def _ops(self) -> LazyOps:
        return LazyOps(self._yaml)

    @cached_property
    def _inference_files(self) -> list[str]:
        """Less the sharding rules, which are kept there too and infer no shapes."""
        return [path for path in self._sources(_INFERENCE) if "/spmd_rules/" not in path]

    @cached_property
    def _definitions(self) -> dict[str, list[str]]:
        paths = defaultdict(list)
        for path in self._inference_files:
            for name in set(_DEFINITION.findall(self._content(path))):
                paths[name.decode()].append(path)
        return {name: sorted(found, key=is_header) for name, found in paths.items()}

    def _registering(self, path: str, name: str) -> list[str]:
        """The files that may register a function: its own or, for a header, those that include it."""
        if not is_header(path):
            return [path]
        return [user for user in self._mentions.get(name.encode(), ()) if path in self._tree.closure(user)]

    @cached_property
    def _mentions(self) -> dict[bytes, list[str]]:
        """For each word, the kernel files that have it from their first registration on."""
        paths = defaultdict(list)
        for path in self._sources(_KERNELS):
            for word in set(_WORD.findall(self._content(path).partition(b"_REGISTER_")[2])):
                paths[word].append(path)
        return paths

    def _registrations(self, path: str) -> list[tuple[str, str]]:
        """The function's name and the kernel's, for each registration in a file."""
        if path not in self._registered:
            alone = SourceTree(self._root, overlay={path: self._content(path)}, members=[path])
            self._registered[path] = [
                (registration.function.rpartition("::")[2], registration.name)
                for site in Reader(alone).sites()
                for registration in site.registrations
            ]
        return self._registered[path]

    def _sources(self, folder: str) -> list[str]:
        return sorted(filter(self._content, walk(self._root / folder, is_source, strict=False)))

    def _content(self, path: str) -> bytes:
        try:
            return self._tree.content(path)
        except UnreadableSource:
            return b""


class OpCatalogs:
    """The catalog of each Paddle tree that an audit meets."""

    def __init__(self, scopes: Scopes) -> None:
        self._scopes = scopes
        self._by_root: dict[Path, OpCatalog] = {}
        self._roots: dict[Path, Path | None] = {}

    def around(self, path: str) -> OpCatalog | None:
        """None for a file that is in no Paddle tree."""
        folder = Path(path).parent
        if folder not in self._roots:
            self._roots[folder] = paddle_root(folder)
        if (root := self._roots[folder]) is None:
            return None
        if root not in self._by_root:
            self._by_root[root] = OpCatalog(root, self._scopes)
        return self._by_root[root]

    def state(self, path: str, name: str) -> str:
        catalog = self.around(path)
        return catalog.state(path, name) if catalog else ""
