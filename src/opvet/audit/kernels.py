"""The kernel registry around the audited files, for the rules that compare registrations."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property
from itertools import chain
from pathlib import Path

from opvet.audit.api import UNREAD_REGISTRATION, Edit, Project, Site
from opvet.registry.edit import can_rewrite, site_edits
from opvet.registry.folders import paddle_root, read_sources
from opvet.registry.ops import YAML_FOLDERS, only_ops, yaml_files
from opvet.registry.reader import RegisteringSite, Registration
from opvet.registry.spellings import Spellings
from opvet.registry.tree import TreeRegistry
from opvet.source.files import is_source

DTYPE_RISK = "a kernel's template may not compile for a dtype that it gains"


class AuditedTree:
    """A registry, of which the user may have asked about only some files."""

    def __init__(
        self, registry: TreeRegistry, audited: Iterable[Path], named: Iterable[Path], *, is_paddle: bool
    ) -> None:
        self.registry = registry
        self.root = registry.sources.root
        self.is_paddle = is_paddle
        self._audited = set(map(os.fspath, audited))
        self._folders = tuple(os.path.join(path, "") for path in named)  # noqa: PTH118 - for the closing slash

    def audits(self, *sites: Site) -> bool:
        """Whether the user asked about one of these. A folder covers its YAML and Python files too."""
        return any(
            site.path in self._audited
            or (site.path.endswith((".py", ".yaml")) and site.path.startswith(self._folders))
            for site in sites
        )

    def site(self, registration: Registration, label: str = "") -> Site:
        return Site(self.registry.sources.path(registration.site.file.name), registration.site.line, label)

    def named(self, name: str) -> list[Registration]:
        found = self.registry.by_name.get(name, [])
        if self.is_paddle:
            return found
        # A loose file's neighbour that registers the same kernel is another version of it.
        asked = {each.backends for each in found if self.audits(self.site(each))}
        return [each for each in found if each.backends not in asked or self.audits(self.site(each))]

    def does_nothing(self, registration: Registration) -> bool:
        """Whether the registered function's body is empty."""
        file = registration.site.file
        empty = re.compile(
            rf"\b{re.escape(registration.function.rpartition('::')[2])}\([^;{{}}]*\)\s*{{\s*}}"
        )
        return any(empty.search(each.bare) for each in (file, *self.registry.sources.included(file)))

    def adding(self, registration: Registration, dtypes: Sequence[str]) -> tuple[Edit, ...]:
        """The edits that add dtypes to a registration; none if they would be outside the audited files."""
        return self.adding_at(registration.site, {registration: dtypes})

    def adding_at(
        self, site: RegisteringSite, added: Mapping[Registration, Sequence[str]]
    ) -> tuple[Edit, ...]:
        """The same for all the registrations of one statement."""
        place = self.site(site.registrations[0])
        # Two fixes that each write out one wrapper call would collide.
        is_whole = len(site.expansions) == 1 and added.keys() == set(site.registrations)
        if not (is_whole and can_rewrite(site) and self.audits(place)):
            return ()
        changes = {each: [*each.dtypes, *dtypes] for each, dtypes in added.items()}
        return tuple(site_edits(site, changes, place.path, self._spellings.of))

    @cached_property
    def _spellings(self) -> Spellings:
        return Spellings(self.registry)


def audited_trees(project: Project) -> list[AuditedTree]:
    """Each Paddle tree that has an audited file, and one more for the files outside them."""
    root_of = cache(paddle_root)
    groups: dict[Path | None, list[Path]] = defaultdict(list)
    for root in filter(None, map(paddle_root, project.paths)):
        groups[root] = []  # even with no source in it, a folder can hold YAML or a listing
    for file in project.files:
        groups[root_of(file.parent)].append(file)
    trees = [
        _paddle_tree(project, root, files) if root else _loose(project, files)
        for root, files in groups.items()
    ]
    for tree in trees:
        for name, unread in tree.registry.unread:
            if name in tree.registry.sources.files and tree.audits(Site(tree.registry.sources.path(name), 1)):
                reason = f"{UNREAD_REGISTRATION}: {unread.reason}"
                project.not_read(tree.registry.sources.path(name), unread.line, reason)
    return trees


def _paddle_tree(project: Project, root: Path, files: list[Path]) -> AuditedTree:
    sources, yaml = read_sources(root, [root / "paddle"]), yaml_files(root)
    project.watch(root / "paddle", *yaml, *(root / folder for folder in YAML_FOLDERS))
    return AuditedTree(TreeRegistry(sources, yaml), files, project.paths, is_paddle=True)


def _loose(project: Project, files: list[Path]) -> AuditedTree:
    """A kernel's gradient is usually registered beside it, so the files' neighbours are read too."""
    folders = {file.parent for file in files}
    beside = [path for folder in folders for path in folder.iterdir() if is_source(path.name)]
    sources = read_sources(Path(os.path.commonpath(list(folders))), filter(Path.is_file, beside))
    named = [path for path in project.paths if path.is_dir() and not paddle_root(path)]
    yaml = only_ops(
        chain(*(yaml_files(path) for path in named), *(folder.glob("*.yaml") for folder in folders))
    )
    project.watch(*folders, *named, *beside, *yaml)
    return AuditedTree(TreeRegistry(sources, yaml), files, project.paths, is_paddle=False)


def listed(words: Sequence[str]) -> str:
    """For example "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
