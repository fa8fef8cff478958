"""The registry of a source tree."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path

from opvet.errors import OpvetError
from opvet.registry.dtypes import ordered
from opvet.registry.folders import paddle_root, read_sources
from opvet.registry.forms import FORMS
from opvet.registry.model import Basis, Kernel, Role
from opvet.registry.ops import read_ops, yaml_files
from opvet.registry.reader import Reader, Registration
from opvet.registry.roles import Roles
from opvet.source import conditions
from opvet.source.tree import SourceTree


class TreeRegistry:
    """Every registration in `sources`, with what the ops YAML says of it."""

    def __init__(self, sources: SourceTree, yaml: list[Path]) -> None:
        self.sources = sources
        self.yaml = yaml
        self.ops = read_ops(yaml)
        reader = Reader(sources)
        self.sites = reader.sites()
        self.unread = reader.unread  # each with its file's name
        self.registrations = [registration for site in self.sites for registration in site.registrations]
        self.roles = Roles(self.ops, self.by_name)

    @cached_property
    def by_name(self) -> dict[str, list[Registration]]:
        return _grouped(self.registrations, lambda registration: registration.name)

    @cached_property
    def by_file(self) -> dict[str, list[Registration]]:
        return _grouped(self.registrations, lambda registration: registration.site.file.name)

    def role(self, registration: Registration) -> tuple[Role, Basis]:
        order = FORMS[registration.form].gradient_order
        if order is not None:
            return Role.BACKWARD if order else Role.FORWARD, Basis.MACRO
        # A file's name is evidence only where nothing else in the file speaks.
        file = registration.site.file.name
        alone = all(other.name == registration.name for other in self.by_file[file])
        return self.roles.role(registration.name, file if alone else "")

    def kernels(self, registration: Registration) -> list[Kernel]:
        """A kernel for each backend that the registration covers."""
        role, basis = self.role(registration)
        site, form = registration.site, FORMS[registration.form]
        return [
            Kernel(
                name=registration.name,
                backend=backend,
                layout=registration.layout,
                dtypes=ordered(registration.dtypes),
                role=role,
                role_from=basis,
                gradients=tuple(self.roles.gradients(registration.name)),
                all_dtypes=not form.typed and form.gradient_order is None,
                condition=conditions.conjoin([registration.condition, test]),
                function=registration.function,
                macro=site.macro,
                path=self.sources.shown(site.file.name),
                line=site.line,
            )
            for backend, test in registration.backends
        ]


def _grouped(
    registrations: Iterable[Registration], key: Callable[[Registration], str]
) -> dict[str, list[Registration]]:
    groups = defaultdict(list)
    for registration in registrations:
        groups[key(registration)].append(registration)
    return dict(groups)


def existing(path: str | os.PathLike[str]) -> Path:
    if not Path(path).exists():
        raise OpvetError(f"{path} does not exist")
    return Path(path).resolve()


def chosen_yaml(ops_yaml: str | os.PathLike[str]) -> list[Path]:
    if not (files := yaml_files(existing(ops_yaml))):
        raise OpvetError(f"{ops_yaml} has no ops YAML; give a Paddle tree or its paddle/phi/ops/yaml")
    return files


def read_tree(path: Path, ops_yaml: str | os.PathLike[str] | None = None) -> TreeRegistry:
    """Read `path`, and with it the rest of the Paddle tree that it is part of."""
    folder = path if path.is_dir() else path.parent
    root = paddle_root(path)
    sources = read_sources(root, [path, root / "paddle"]) if root else read_sources(folder, [path, folder])
    return TreeRegistry(sources, chosen_yaml(ops_yaml) if ops_yaml else yaml_files(sources.root))


def is_under(tree: SourceTree, name: str, path: Path) -> bool:
    prefix = path.relative_to(tree.root).as_posix()
    return prefix == "." or name == prefix or name.startswith(f"{prefix}/")
