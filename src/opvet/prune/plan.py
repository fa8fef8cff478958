"""What `prune` returns."""

from dataclasses import asdict, dataclass, field
from typing import Any

from opvet.registry import Kernel, Unread
from opvet.source.patch import unified_diff

JSON_VERSION = 1


@dataclass(frozen=True)
class Kept:
    kernel: Kernel  # with the dtypes that stay
    reason: str
    dropped_dtypes: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return self.kernel.to_json() | {"reason": self.reason, "dropped_dtypes": list(self.dropped_dtypes)}


@dataclass(frozen=True)
class FileChange:
    name: str  # from the top of the pruned tree
    before: bytes = field(repr=False)
    after: bytes = field(repr=False)
    is_emptied: bool = False
    still_compiled: str = ""  # why a file that registers nothing any more keeps its code

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "action": "empty" if self.is_emptied else "edit",
            "bytes_before": len(self.before),
            "bytes_after": len(self.after),
            "still_compiled": self.still_compiled,
        }


@dataclass(frozen=True)
class KernelBuild:
    """The kept CPU sources, compiled against a wheel. Names start at the root of the tree."""

    compiled: tuple[str, ...]
    not_compiled: dict[str, str]  # each with the compiler's message
    object_bytes: int  # of the object files
    code_bytes: int  # their machine code, once linked
    wheel_code_bytes: int  # that of the wheel's libraries which hold its kernels


@dataclass(frozen=True)
class Verification:
    """`checked` and `unchecked` say, a sentence each, what was and was not proved."""

    problems: tuple[str, ...] = ()
    checked: tuple[str, ...] = ()
    unchecked: tuple[str, ...] = ()
    build: KernelBuild | None = None

    @property
    def passed(self) -> bool:
        return not self.problems

    def __add__(self, other: "Verification") -> "Verification":
        return Verification(
            self.problems + other.problems,
            self.checked + other.checked,
            self.unchecked + other.unchecked,
            self.build or other.build,
        )


@dataclass(frozen=True)
class Plan:
    removed: tuple[Kernel, ...]
    kept: tuple[Kept, ...]
    files: tuple[FileChange, ...]
    source_bytes: int  # of all the library's files that register kernels, before pruning
    unread: tuple[Unread, ...] = ()  # left as they are
    ignored: tuple[str, ...] = ()  # listed names that the tree does not have
    is_written: bool = False
    verification: Verification | None = None
    warnings: tuple[str, ...] = ()  # where something that is needed may be removed

    @property
    def source_bytes_after(self) -> int:
        return self.source_bytes + sum(len(file.after) - len(file.before) for file in self.files)

    def diff(self) -> bytes:
        """A patch for `git apply` or `patch -p1`, run at the top of the pruned tree."""
        return b"".join(unified_diff(file.name, file.before, file.after) for file in self.files)

    def to_json(self) -> dict[str, Any]:
        verification = self.verification and {"passed": self.verification.passed, **asdict(self.verification)}
        return {
            "version": JSON_VERSION,
            "summary": {
                "kernels_before": len(self.removed) + len(self.kept),
                "kernels_after": len(self.kept),
                "source_bytes_before": self.source_bytes,
                "source_bytes_after": self.source_bytes_after,
                "written": self.is_written,
            },
            "removed": [kernel.to_json() for kernel in self.removed],
            "kept": [kept.to_json() for kept in self.kept],
            "files": [file.to_json() for file in self.files],
            "unread": [asdict(unread) for unread in self.unread],
            "ignored": list(self.ignored),
            "warnings": list(self.warnings),
            "verification": verification,
        }
