"""What a rule is, what it is given, and what it gives back."""

import importlib
import inspect
import pkgutil
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from opvet.audit.config import Config
from opvet.audit.operators import OpCatalog, OpCatalogs
from opvet.findings import Gap, GapKind, Impact, KernelRef, Severity
from opvet.source.function import FileScope, Function, Site
from opvet.source.lexer import TOO_DEEP
from opvet.source.patch import Edit

__all__ = [
    "Diagnostic",
    "Edit",
    "Function",
    "Project",
    "Severity",
    "Site",
    "Unit",
    "file_rule",
    "project_rule",
    "rule",
]

INTERNAL_ERROR = "internal error, please report it"
UNREAD_REGISTRATION = "a registration was not read"
TEST_CODE = "test code, which the int32 rules pass over"
LIKEWISE = "likewise"  # labels a related site that has the same fault as the first
# These label the lines where 32 bits run out. When findings are merged, every such line is kept.
CUT, MULTIPLIED, WRAPS = "cut to 32 bits here", "multiplied in 32 bits", "wraps here"
FAULT_LABELS = (CUT, MULTIPLIED, WRAPS, LIKEWISE)
T = TypeVar("T")


class Exposure(NamedTuple):
    """A function or struct that a fix changes, which is safe only if no file out of sight depends on it."""

    name: str
    homes: tuple[str, ...]  # the files that declare it
    seen: tuple[str, ...]  # those in which each mention of it is accounted for
    is_internal: bool  # no other file can link to it
    callers_change: bool  # a plain call is not enough: its result changes, or what it writes to
    parameters: int = 0


@dataclass(frozen=True)
class Diagnostic:
    """One defect, as a rule reports it. The engine adds the id and the source lines."""

    site: Site
    message: str
    related: tuple[Site, ...] = ()
    severity: Severity | None = None  # None: the rule's own
    kernels: tuple[KernelRef, ...] = ()
    details: Mapping[str, str] = field(default_factory=dict)  # labelled lines, such as "advice"
    fix: tuple[Edit, ...] = ()  # applied together or not at all
    # What tells it from the rule's other findings in this file. Never a line number. By default, the
    # enclosing function's name and the site's code.
    identity: tuple[str, ...] = ()
    # Like `identity`, with no variable's name in it, so that it outlasts a renaming.
    shape: tuple[str, ...] = ()
    # All that have this shape are one finding, whichever files they are in.
    is_shared: bool = False
    # Holds only for this function taken alone: dropped if every call to it was followed (see `Unit`).
    unless_followed: str = ""
    # Why `fix` may not compile, for a fix that only a compiler can vouch for.
    fix_risk: str = ""
    fix_on_device: bool = False  # `fix` puts 64-bit arithmetic into device code
    fix_exposures: tuple[Exposure, ...] = ()


class _Shared:
    def __init__(self) -> None:
        self._results: dict[object, Any] = {}

    def shared(self, compute: Callable[[Any], T]) -> T:
        """`compute(self)`, worked out once for all the rules that ask."""
        if compute not in self._results:
            self._results[compute] = compute(self)
        result: T = self._results[compute]
        return result

    def release(self) -> None:
        """Results refer back to their subject, and the cycle collector is paused."""
        self._results.clear()


class Unit(_Shared):
    """One audited file, with all that it includes."""

    def __init__(
        self, scope: FileScope, config: Config, rules: Collection[str], catalogs: OpCatalogs
    ) -> None:
        super().__init__()
        self._catalogs = catalogs
        self.consulted: set[str] = set()  # functions whose ops were looked up
        self.scope = scope
        self.config = config
        self.rules = rules  # the names of all that run
        self.followed: set[str] = set()  # functions that were checked with a caller's values
        self.unfollowed: set[str] = set()  # functions that have a call which was not
        self.unread: list[tuple[int, int, str]] = []  # first line, last line, reason

    def catalog_for(self, function: Function) -> OpCatalog | None:
        """The ops of the Paddle tree around one of this file's functions. A change to them ends the cache."""
        self.consulted.add(function.name)
        return self._catalogs.around(function.path)

    @contextmanager
    def contained(self, function: Function | None = None) -> Iterator[None]:
        """A function, or else the file, that defeats a rule is listed as not read, and the run goes on."""
        try:
            yield
            return
        except RecursionError:
            reason = TOO_DEEP
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            reason = f"{INTERNAL_ERROR}: {error!r} at {Path(frame.filename).name}:{frame.lineno}"
        file = self.scope.file
        first, last = function.lines if function else (1, file.line_of(len(file.content) - 1))
        self.unread.append((first, last, reason))


class Project(_Shared):
    """The audited files, and the root of the tree that they are in. Paths are absolute."""

    def __init__(self, root: Path, files: tuple[Path, ...], paths: tuple[Path, ...]) -> None:
        super().__init__()
        self.root = root
        self.files = files
        self.paths = paths  # the files and folders as they were named
        self.watched: set[str] = set()
        self.gaps: list[Gap] = []

    def watch(self, *paths: Path) -> None:
        """Name each file or folder consulted, there or not, so that a change to it ends the cache."""
        self.watched.update(map(str, paths))

    def not_run(self, rule: str, reason: str) -> None:
        """Say in the summary that a rule could not look, so that its silence is not taken for a pass."""
        self.gaps.append(Gap(GapKind.NOT_RUN, reason, rule=rule))

    def not_read(self, path: str, line: int, reason: str) -> None:
        """Say in the summary that no rule could read a line."""
        self.gaps.append(Gap(GapKind.UNPARSED, reason, path, line, line))


@dataclass(frozen=True)
class Rule:
    name: str
    severity: Severity
    subject: Literal["function", "file", "project", "comment"]
    check: Callable[[Any], Iterable[Diagnostic]]
    impact: Impact = Impact.ERROR

    @property
    def doc(self) -> str:
        """Markdown: a one-line summary, then why it matters, an example and the remedy."""
        return inspect.cleandoc(self.check.__doc__ or "")


def rule(
    name: str, *, severity: Severity, impact: Impact
) -> Callable[[Callable[[Function], Iterable[Diagnostic]]], Rule]:
    """A rule that is called with each function that an audited file defines."""
    return lambda check: Rule(name, severity, "function", check, impact)


def file_rule(
    name: str, *, severity: Severity, impact: Impact
) -> Callable[[Callable[[Unit], Iterable[Diagnostic]]], Rule]:
    """A rule that is called with each audited file."""
    return lambda check: Rule(name, severity, "file", check, impact)


def project_rule(
    name: str, *, severity: Severity, impact: Impact
) -> Callable[[Callable[[Project], Iterable[Diagnostic]]], Rule]:
    """A rule that is called once."""
    return lambda check: Rule(name, severity, "project", check, impact)


@cache
def all_rules() -> dict[str, Rule]:
    """Every rule in `opvet.audit.rules`, by name."""
    package = importlib.import_module("opvet.audit.rules")
    modules = [
        importlib.import_module(f"{package.__name__}.{m.name}")
        for m in pkgutil.iter_modules(package.__path__)
    ]
    found = {
        value.name: value for module in modules for value in vars(module).values() if isinstance(value, Rule)
    }
    return dict(sorted(found.items()))
