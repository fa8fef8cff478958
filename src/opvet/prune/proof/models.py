"""Run saved models on the compiled kernels alone, and compare their outputs with the wheel's."""

from collections.abc import Iterator
from pathlib import Path

from opvet.errors import OpvetError
from opvet.findings.phrases import plural
from opvet.prune.plan import Verification
from opvet.prune.pruned import PrunedTree, on_cpu
from opvet.prune.tracer.keys import OPEN, Key, parse_key
from opvet.prune.tracer.logs import KernelUse, last_phase
from opvet.prune.tracer.outputs import beyond_rounding, first_difference, largest_error, require_repeatable
from opvet.prune.tracer.session import ModelRun, Session
from opvet.prune.tracer.verify import build_eraser
from opvet.target.swapped import swapped_in_log


class ModelCheck:
    """Making one runs the models on the wheel, so that a bad model is refused before a long build."""

    def __init__(self, session: Session, tree: PrunedTree) -> None:
        self._session, self._tree = session, tree
        self._expected = session.first_run()
        self._version, registry = self._expected.registry()
        self._needed = {
            key
            for request in self._expected.requests()
            if request.use is not KernelUse.LOOKUP and request.key.dtype != OPEN
            for key in registry.select(request.key, "CPU")
        }

    def refuse_onednn_list(self) -> None:
        """For a list that was traced with oneDNN, failing without it would say nothing."""
        if lacking := sorted({key.name for key in self._needed if not self._is_kept(key)}):
            raise OpvetError(
                "--model runs with oneDNN off, since its kernels are not compiled. The keep-list was traced "
                f"with it on, and lacks {', '.join(lacking)}; trace again with --no-onednn"
            )

    def run(self, library: Path) -> Verification:
        session = self._session
        actual = session.run(eraser=str(build_eraser(session)), library=str(library))
        if actual.failure and not last_phase(actual.lines("stdout")):
            raise OpvetError(f"cannot run the models on the compiled kernels: {actual.failure}")
        if actual.failure:
            return self._explain(actual)
        if difference := first_difference(session, self._expected, actual, beyond_rounding):
            require_repeatable(session, self._expected, beyond_rounding)
            return Verification(
                (f"on the compiled kernels, {difference} from that of Paddle {self._version}",)
            )
        ran = set(swapped_in_log("".join(actual.lines("stderr"))))
        error = largest_error(session, self._expected, actual)
        how = f"to rounding (they differ by {error:.1e} of their largest value)" if error else "exactly"
        names = ", ".join(str(model.program) for model in session.models)
        checked = (
            f"with the wheel's kernels erased, {names} ran on {plural(len(ran), 'compiled kernel')} "
            f"and gave the outputs of Paddle {self._version} {how}"
        )
        return Verification(checked=(checked,), unchecked=tuple(self._unchecked()))

    def _unchecked(self) -> Iterator[str]:
        for index, model in enumerate(self._session.models):
            if self._expected.has_unseen_branches(index):
                yield f"the branches of {model.program} that its sample inputs do not take"

    def _explain(self, run: ModelRun) -> Verification:
        """Only a kernel that the tree lacks is the plan's fault. One that could not be loaded is not."""
        fits = {_variant(parse_key(entry.kernel, entry.key)): entry.fits for entry in run.loaded()}
        lacking = sorted(key for key in self._needed if not fits.get(_variant(key)))
        if gone := [key for key in lacking if not self._is_kept(key)]:
            return Verification(tuple(dict.fromkeys(map(self._describe_gone, gone))))
        if not lacking:
            return Verification((f"on the compiled kernels, {run.failure}",))
        causes = [
            f"{key.name} takes other arguments than in Paddle {self._version}; use a closer release"
            if _variant(key) in fits
            else f"{key.name} is kept, but could not be built from {self._sources_of(key)}"
            for key in lacking
        ]
        raise ModelsNotRun(list(dict.fromkeys(causes)))

    def _describe_gone(self, key: Key) -> str:
        was_there = any(
            key.dtype in each.dtypes for each in on_cpu(self._tree.before.by_name.get(key.name, ()))
        )
        why = "pruning removed" if was_there else "the tree does not register"
        return f"a model needs the kernel {key.name} for {key.dtype}, which {why}"

    def _is_kept(self, key: Key) -> bool:
        return bool(self._sources_of(key))

    def _sources_of(self, key: Key) -> str:
        found = on_cpu(self._tree.after.by_name.get(key.name, ()))
        plain = [each for each in found if key.dtype in each.dtypes and each.layout != "STRIDED"]
        return ", ".join(dict.fromkeys(each.site.file.name for each in plain))


class ModelsNotRun(OpvetError):
    """Kernels that the plan keeps could not be loaded."""

    def __init__(self, causes: list[str]) -> None:
        super().__init__("\n  ".join(["cannot run the models on the compiled kernels:", *causes]))


def _variant(key: Key) -> tuple[str, str, str, bool]:
    """Paddle takes a kernel for any layout where the one that it asks for is missing."""
    return key.name, key.backend, key.dtype, key.layout == "STRIDED"
