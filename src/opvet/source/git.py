"""What git says of a work tree, and of the revision that it is compared with."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from opvet.errors import OpvetError

_FILE_MODES = (b":100644", b":100755")  # and not a link, a submodule or nothing


@dataclass(frozen=True)
class Git:
    folder: Path
    option: str  # the one that needs git, which errors name

    def run(self, *arguments: str, env: dict[str, str] | None = None, given: bytes = b"") -> bytes:
        # A repository's settings can name a file monitor, which git would run.
        command = ["git", "-c", "core.fsmonitor=false", "-C", str(self.folder), *arguments]
        try:
            done = subprocess.run(command, input=given, capture_output=True, env=env)
        except FileNotFoundError as error:
            raise OpvetError(f"{self.option} needs git, which is not installed") from error
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()
            raise OpvetError(f"{self.option}: in {self.folder}: {said}")
        return done.stdout

    def at_top(self) -> "Git":
        """The same for the whole work tree. Raises OpvetError outside one."""
        return Git(Path(os.fsdecode(self.run("rev-parse", "--show-toplevel").rstrip(b"\n"))), self.option)

    def fork_point(self, revision: str) -> str:
        """A branch answers for its own commits, not for those that `revision` has gained since."""
        try:
            named = self.run("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
            commit = named.decode().strip()
            self.run("cat-file", "-e", commit)  # rev-parse lets `^main` through
        except OpvetError as error:
            raise OpvetError(
                f"{self.option}: {revision} is not a commit in {self.folder}; a shallow clone may lack it"
            ) from error
        try:
            return self.run("merge-base", commit, "HEAD").decode().strip()
        except OpvetError:
            return commit

    def changed_files(self, revision: str) -> dict[str, str | None]:
        """The files under the folder that differ from the fork point, untracked ones too.

        Each name is relative to the folder, and comes with the id of its old content if it had any.
        """
        commit = self.at_top().fork_point(revision)
        raw = self.run("diff", "--raw", "--no-abbrev", "--no-renames", "--relative", "-z", commit, "--")
        fields = raw.split(b"\0")
        untracked = self.run("ls-files", "-z", "--others", "--exclude-standard").split(b"\0")
        found: dict[str, str | None] = {os.fsdecode(name): None for name in untracked if name}
        for entry, name in zip(fields[::2], fields[1::2], strict=False):
            old_mode, _, old_id, *_ = entry.split()
            found[os.fsdecode(name)] = old_id.decode() if old_mode in _FILE_MODES else None
        if not found and not self.run("ls-files", "-z"):
            raise OpvetError(f"{self.option}: git ignores {self.folder}, and so knows of no change in it")
        return found

    def contents(self, ids: list[str]) -> list[bytes]:
        """The contents that have these ids."""
        output = self.run("cat-file", "--batch", given="".join(f"{each}\n" for each in ids).encode())
        found, position = [], 0
        for each in ids:
            start = output.index(b"\n", position) + 1
            size = output[position:start].split()[-1]
            if not size.isdigit():
                raise OpvetError(f"{self.option}: the repository of {self.folder} lacks the object {each}")
            found.append(output[start : start + int(size)])
            position = start + int(size) + 1
        return found
