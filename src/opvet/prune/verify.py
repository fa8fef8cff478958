"""Prove, by reading the pruned sources again, that they register what the plan says."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from opvet.findings.phrases import plural
from opvet.prune.anchors import key_of
from opvet.prune.plan import FileChange, Verification
from opvet.registry.declarations import declaration, patterns
from opvet.registry.reader import Registration
from opvet.registry.tree import TreeRegistry, is_under
from opvet.source.conditions import implies
from opvet.source.file import SourceFile


class Entry(NamedTuple):
    """A registration, less what pruning may change without harm: its line and its wrapper."""

    file: str
    name: str
    backend: str
    layout: str
    function: str
    dtypes: str
    condition: str


def entry(registration: Registration, dtypes: Iterable[str]) -> Entry:
    backends = " ".join(backend for backend, _ in registration.backends)
    return Entry(
        registration.site.file.name,
        registration.name,
        backends,
        registration.layout,
        registration.function.replace(" ", ""),
        " ".join(sorted(set(dtypes))),
        registration.condition,
    )


def verify_registry(
    pruned: TreeRegistry, top: Path, planned: list[Entry], changes: Sequence[FileChange]
) -> Verification:
    inside = [each for each in pruned.registrations if is_under(pruned.sources, each.site.file.name, top)]
    wanted, found = _conditions(planned), _conditions(entry(each, each.dtypes) for each in inside)
    problems = [
        f"{key.file}: {key.name} ({key.backend}; {key.dtypes}) is {fault}"
        for these, those, fault in (
            (wanted, found, "planned and not registered"),
            (found, wanted, "registered and not planned"),
        )
        for key, tests in these.items()
        if tests != those.get(key) and not implies(tests, those.get(key, []))
    ]
    unread = {name for name, _ in pruned.unread}
    for change in changes:
        name = (top / change.name).relative_to(pruned.sources.root).as_posix()
        problems += _wrong_declarations(pruned, SourceFile(name, change.before))
    checked = (
        f"the pruned tree has exactly the {len(planned):,} planned registrations",
        "CMake's declaration for each changed file names a kernel that the file registers",
    )
    unchecked = (f"registrations that could not be read, in {plural(len(unread), 'file')}",) if unread else ()
    return Verification(tuple(problems), () if problems else checked, unchecked)


def _conditions(entries: Iterable[Entry]) -> dict[Entry, list[str]]:
    tests = defaultdict(list)
    for each in entries:
        tests[each._replace(condition="")].append(each.condition)
    return dict(tests)


def _wrong_declarations(pruned: TreeRegistry, original: SourceFile) -> Iterator[str]:
    file = pruned.sources.files.get(original.name)
    if file is None or file.is_header:
        return
    registered = {key_of(each) for each in pruned.by_file.get(file.name, ())}
    for pattern in patterns(file.name):
        before, after = declaration(pattern, original.written), declaration(pattern, file.written)
        # A match such as a wrapper's own parameter, which pruning did not uncover, is not its doing.
        was_wrong = before and after and before.key == after.key and original.bare[before.start] == " "
        if after and after.key not in registered and not was_wrong:
            yield f"{file.name}: CMake would declare {after.key[0]}, which the file does not register"
