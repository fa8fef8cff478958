"""`prune` and `undo`."""

import os
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from opvet.errors import OpvetError
from opvet.prune.doubts import doubts
from opvet.prune.keeplist import KeepList, read_keep_list
from opvet.prune.plan import FileChange, Kept, Plan, Verification
from opvet.prune.planner import Planner
from opvet.prune.selection import KernelSelection
from opvet.prune.symbols import verify_symbols
from opvet.prune.verify import Entry, entry, verify_registry
from opvet.registry.dtypes import checked, ordered
from opvet.registry.folders import is_test_path, paddle_root
from opvet.registry.model import Kernel
from opvet.registry.ops import read_renames
from opvet.registry.query import check_backends
from opvet.registry.reader import Registration
from opvet.registry.tree import TreeRegistry, existing, is_under, read_tree
from opvet.source.journal import Journal
from opvet.target.command import CompileCommand
from opvet.target.database import CompileDatabase


def prune(
    tree: str | os.PathLike[str],
    *,
    keep: KeepList | str | os.PathLike[str] | None = None,
    backends: Collection[str] = (),
    dtypes: Collection[str] = (),
    listed_dtypes: bool = False,
    ignore_unknown: bool = False,
    ops_yaml: str | os.PathLike[str] | None = None,
    write: bool = False,
    verify: bool = False,
    compile_commands: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
) -> Plan:
    """Plan the removal of backward kernels or, given `keep`, of all but those listed and what they need.

    Only `write` changes the tree, and with `verify` it does so only if verification passes.
    `compile_commands` implies `verify`, and runs the commands in that file, `jobs` at a time.
    """
    top = _folder(tree)
    keep_list = keep if keep is None or isinstance(keep, KeepList) else read_keep_list(keep)
    if keep_list is None and (listed_dtypes or ignore_unknown):
        raise OpvetError("--listed-dtypes and --ignore-unknown need --keep")
    selection = KernelSelection(keep_list, tuple(backends), checked(dtypes), listed_dtypes)
    commands = None if compile_commands is None else CompileDatabase(compile_commands).commands
    journal = Journal(top)
    with journal.locked() if write else nullcontext():
        if write:
            journal.refuse_other_writes()
            journal.recover()
        elif journal.is_interrupted:
            raise OpvetError(f"a prune of {tree} did not finish; run it with --write again, or with --undo")
        registry = read_tree(top, ops_yaml)
        plan, planned = _plan(registry, top, selection, ignore_unknown=ignore_unknown)
        if verify or commands is not None:
            changes, planned = (plan.files, planned) if plan.files else _last_write(journal, top, planned)
            plan = replace(plan, verification=_verify(registry, top, planned, changes, commands, jobs))
        if write and plan.files and (plan.verification is None or plan.verification.passed):
            try:
                journal.write({change.name: (change.before, change.after) for change in plan.files}, planned)
            except OSError as error:
                raise OpvetError(f"nothing was pruned: {error}") from error
            plan = replace(plan, is_written=True)
            if plan.verification:
                on_disk = verify_registry(read_tree(top, ops_yaml), top, planned, plan.files)
                plan = replace(plan, verification=plan.verification if on_disk.passed else on_disk)
    return plan


def undo(tree: str | os.PathLike[str]) -> list[str]:
    """Undo the last `prune(..., write=True)`, finished or not. Returns the restored files' names."""
    journal = Journal(_folder(tree))
    with journal.locked():
        return journal.undo()


def _folder(tree: str | os.PathLike[str]) -> Path:
    if not (top := existing(tree)).is_dir():
        raise OpvetError(
            f"{tree} is not a folder; give the source tree, so that calls from other files are seen"
        )
    return top


def _plan(
    registry: TreeRegistry, top: Path, selection: KernelSelection, *, ignore_unknown: bool
) -> tuple[Plan, list[Entry]]:
    sources = registry.sources
    files = {name: found for name, found in registry.by_file.items() if is_under(sources, name, top)}
    if not files and Journal(top).last() is None:
        raise OpvetError(f"{os.path.relpath(top)} has no kernel registration")
    known = {backend for each in registry.registrations for backend, _ in each.backends}
    check_backends(selection.backends, known, "the tree")
    if not ignore_unknown:
        selection.refuse_unknown(registry, read_renames(registry.yaml))
    selection.refuse_contradiction(registry)
    planner = Planner(registry, top, selection)
    inside = [each for found in files.values() for each in found]
    plan = Plan(
        removed=tuple(
            kernel for each in inside if each not in planner.kept for kernel in registry.kernels(each)
        ),
        kept=tuple(
            _kept(kernel, each, planner)
            for each in inside
            if each in planner.kept
            for kernel in registry.kernels(each)
        ),
        files=tuple(filter(None, (_change(found, planner, registry, top) for found in files.values()))),
        source_bytes=sum(
            len(file.written) for name in files if not planner.is_test(file := sources.files[name])
        ),
        unread=tuple(unread for _, unread in registry.unread),
        ignored=tuple(selection.unknown_names(registry)),
        warnings=tuple(doubts(registry, selection, planner)),
    )
    return plan, [entry(each, planner.kept[each].dtypes) for each in inside if each in planner.kept]


def _kept(kernel: Kernel, registration: Registration, planner: Planner) -> Kept:
    reason, dtypes = planner.kept[registration]
    dropped = ordered({*kernel.dtypes} - {*dtypes})
    return Kept(replace(kernel, dtypes=ordered(dtypes)), reason, dropped)


def _change(
    registrations: list[Registration], planner: Planner, registry: TreeRegistry, top: Path
) -> FileChange | None:
    file = registrations[0].site.file
    before, after = file.content, planner.pruned(registrations)
    if before == after:
        return None
    name = Path(registry.sources.path(file.name)).relative_to(top).as_posix()
    is_bare = not any(each in planner.kept for each in registrations)
    still_compiled = planner.compiled.get(file, "") if is_bare else ""
    return FileChange(name, before, after, file not in planner.compiled, still_compiled)


def _last_write(
    journal: Journal, top: Path, planned: list[Entry]
) -> tuple[Sequence[FileChange], list[Entry]]:
    """With nothing left to prune, what there is to verify is the write that pruned the tree."""
    if (record := journal.last()) is None:
        return (), planned
    changes = [
        FileChange(name, before, (top / name).read_bytes())
        for name, before in record.originals.items()
        if (top / name).is_file()
    ]
    return changes, [Entry(*fields) for fields in record.registry]


def _verify(
    registry: TreeRegistry,
    top: Path,
    planned: list[Entry],
    changes: Sequence[FileChange],
    commands: list[CompileCommand] | None,
    jobs: int | None,
) -> Verification:
    root = registry.sources.root
    contents = {(top / change.name).relative_to(root).as_posix(): change.after for change in changes}
    result = verify_registry(
        TreeRegistry(registry.sources.with_contents(contents), []), top, planned, changes
    )
    if commands is None:
        return result + Verification(unchecked=("nothing was compiled; give --compile-commands for that",))
    if paddle_root(top):
        commands = [each for each in commands if not is_test_path(os.path.relpath(each.source, root))]
    return result + verify_symbols(top, changes, commands, jobs)
