"""`prune` and `undo`."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from opvet.errors import OpvetError
from opvet.prune.doubts import doubts
from opvet.prune.keeplist import KeepList, read_keep_list
from opvet.prune.plan import FileChange, Kept, Plan, Verification
from opvet.prune.planner import Planner
from opvet.prune.proof.library import Proof
from opvet.prune.pruned import PrunedTree
from opvet.prune.selection import KernelSelection
from opvet.prune.symbols import verify_symbols
from opvet.prune.tracer.models import StrPath, StrPaths, find_models
from opvet.prune.tracer.session import run_settings
from opvet.prune.unlisted import UnlistedSources
from opvet.prune.verify import Entry, entry, verify_registry
from opvet.registry.dtypes import checked, ordered
from opvet.registry.model import Kernel
from opvet.registry.ops import read_renames
from opvet.registry.query import check_backends
from opvet.registry.reader import Registration
from opvet.registry.tree import TreeRegistry, existing, is_under, read_tree
from opvet.source.journal import Journal
from opvet.target.compiler import Compiler
from opvet.target.database import CompileDatabase
from opvet.target.interpreter import Interpreter


def prune(
    tree: StrPath,
    *,
    keep: KeepList | StrPath | None = None,
    backends: Collection[str] = (),
    dtypes: Collection[str] = (),
    listed_dtypes: bool = False,
    ignore_unknown: bool = False,
    ops_yaml: StrPath | None = None,
    write: bool = False,
    verify: bool = False,
    compile_commands: StrPath | None = None,
    jobs: int | None = None,
    python: StrPath | None = None,
    include_dirs: Iterable[StrPath] = (),
    compiler_flags: Iterable[str] = (),
    models: StrPaths = (),
    parameters: StrPaths = (),
    inputs: Mapping[str, StrPath] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    optimize: bool = True,
    new_ir: bool = False,
    timeout: float = 600,
    progress: Callable[[str], None] | None = None,
) -> Plan:
    """Plan the removal of backward kernels or, given `keep`, of all but those listed and what they need.

    Only `write` changes the tree, and with `verify` it does so only if verification passes.
    `compile_commands`, `python` and `models` each imply `verify`, and compile `jobs` sources at a time.
    The first runs the commands in that file. The second builds the kept CPU kernels against its Paddle, and
    the models are run on those, with the same arguments as `trace` takes. `progress` is told of each step.
    """
    top = _folder(tree)
    keep_list = keep if keep is None or isinstance(keep, KeepList) else read_keep_list(keep)
    if keep_list is None and (listed_dtypes or ignore_unknown):
        raise OpvetError("--listed-dtypes and --ignore-unknown need --keep")
    selection = KernelSelection(keep_list, tuple(backends), checked(dtypes), listed_dtypes)
    commands = None if compile_commands is None else CompileDatabase(compile_commands).commands
    saved = find_models(models, parameters)
    include_dirs, flags = list(include_dirs), list(compiler_flags)
    if not saved and (inputs or shapes or new_ir or not optimize):
        raise OpvetError("--input, --shape, --no-optimize and --new-ir need --model")
    if (include_dirs or flags) and not (python or saved or compile_commands):
        raise OpvetError("--include-dir and --compiler-flag need --python or --compile-commands")
    checks: list[Callable[[PrunedTree], Verification]] = []
    if commands is not None:
        # A whole build's objects are too large to keep.
        checks.append(
            partial(verify_symbols, commands, Compiler(include_dirs, flags, jobs=jobs, cache=False))
        )
    if python or saved:
        proof = Proof(
            Interpreter(python),
            Compiler(include_dirs, flags, jobs=jobs),
            saved,
            run_settings(inputs, shapes, device="cpu", onednn=False, optimize=optimize, new_ir=new_ir),
            timeout,
            selection.lists_onednn,
            progress or (lambda step: None),
        )
        checks.append(proof.verify)
    journal = Journal(top)
    with journal.locked() if write else nullcontext():
        if write:
            journal.refuse_other_writes()
            journal.recover()
        elif journal.is_interrupted:
            raise OpvetError(f"a prune of {tree} did not finish; run it with --write again, or with --undo")
        registry = read_tree(top, ops_yaml)
        plan, planned, unlisted = _plan(registry, top, selection, ignore_unknown=ignore_unknown)
        if verify or checks:
            changes, planned = (plan.files, planned) if plan.files else _last_write(journal, top, planned)
            pruned = PrunedTree(registry, unlisted, top, _with_earlier_writes(journal, changes))
            plan = replace(plan, verification=_verify(pruned, planned, checks))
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


def undo(tree: StrPath) -> list[str]:
    """Undo the last `prune(..., write=True)`, finished or not. Returns the restored files' names."""
    journal = Journal(_folder(tree))
    with journal.locked():
        return journal.undo()


def _folder(tree: StrPath) -> Path:
    if not (top := existing(tree)).is_dir():
        raise OpvetError(
            f"{tree} is not a folder; give the source tree, so that calls from other files are seen"
        )
    return top


def _plan(
    registry: TreeRegistry, top: Path, selection: KernelSelection, *, ignore_unknown: bool
) -> tuple[Plan, list[Entry], UnlistedSources]:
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
    planned = [entry(each, planner.kept[each].dtypes) for each in inside if each in planner.kept]
    return plan, planned, planner.unlisted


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


def _with_earlier_writes(journal: Journal, changes: Sequence[FileChange]) -> list[FileChange]:
    """What an earlier write removed is just as missing."""
    merged = {change.name: change for change in changes}
    for name, first in journal.first_contents({each.name: each.before for each in changes}).items():
        after = merged[name].after if name in merged else (journal.top / name).read_bytes()
        merged[name] = FileChange(name, first, after)
    return list(merged.values())


def _verify(
    tree: PrunedTree, planned: list[Entry], checks: Sequence[Callable[[PrunedTree], Verification]]
) -> Verification:
    result = verify_registry(tree.after, tree.top, planned, list(tree.changes.values()))
    if not checks:
        advice = "nothing was compiled; give --python or --compile-commands for that"
        return result + Verification(unchecked=(advice,))
    return sum((check(tree) for check in checks), result)
