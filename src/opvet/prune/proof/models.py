"""Run saved models on the compiled kernels alone, and compare their outputs with the wheel's."""

from collections.abc import Iterable, Iterator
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
from opvet.registry.tree import TreeRegistry
from opvet.target.swapped import swapped_in_log

# They read a .pdmodel's weights, and their sources need a header that only a full build generates.
_WEIGHT_READERS = ("load", "load_combine")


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
        self._readers = {
            key: registry.printed(key)
            for key in self._needed
            if key.name in _WEIGHT_READERS and _registering(tree.after, key)
        }

    def refuse_onednn_list(self) -> None:
        """For a list that was traced with oneDNN, failing without it would say nothing."""
        if lacking := sorted({key.name for key in self._needed if not _registering(self._tree.after, key)}):
            raise OpvetError(
                "--model runs with oneDNN off, since its kernels are not compiled. The keep-list was traced "
                f"with it on, and lacks {', '.join(lacking)}; trace again with --no-onednn"
            )

    def run(self, library: Path, so_far: Verification) -> Verification:
        """Adds to `so_far`, which explains why a kept kernel is not in the library."""
        session = self._session
        actual = session.run(
            eraser=str(build_eraser(session)), library=str(library), kept=list(self._readers.values())
        )
        if actual.failure and not last_phase(actual.lines("stdout")):
            raise cannot_run([actual.failure], so_far)
        if actual.failure:
            return so_far + Verification(self._problems(actual, so_far))
        if difference := first_difference(session, self._expected, actual, beyond_rounding):
            require_repeatable(session, self._expected, beyond_rounding)
            problem = f"on the compiled kernels, {difference} from that of Paddle {self._version}"
            return so_far + Verification((problem,))
        return so_far + Verification(
            checked=(self._describe_pass(actual),), unchecked=tuple(self._unchecked(actual))
        )

    def _describe_pass(self, run: ModelRun) -> str:
        ran = set(swapped_in_log("".join(run.lines("stderr"))))
        error = largest_error(self._session, self._expected, run)
        how = f"to rounding (they differ by {error:.1e} of their largest value)" if error else "exactly"
        names = ", ".join(str(model.program) for model in self._session.models)
        return (
            f"with the wheel's kernels erased, {names} ran on {plural(len(ran), 'compiled kernel')} "
            f"and gave the outputs of Paddle {self._version} {how}"
        )

    def _unchecked(self, run: ModelRun) -> Iterator[str]:
        for name in sorted({key.name for key in self._readers} - {entry.kernel for entry in run.loaded()}):
            yield f"the kernel {name}, which was not built: the wheel's read the weights"
        yield from self._session.guessed_weights(self._expected)
        for index, model in enumerate(self._session.models):
            if self._expected.has_unseen_branches(index):
                yield f"the branches of {model.program} that its sample inputs do not take"

    def _problems(self, run: ModelRun, so_far: Verification) -> tuple[str, ...]:
        """A kernel that the tree lacks is the plan's fault. Raises for one that is kept and not loaded."""
        fits = {_variant(parse_key(entry.kernel, entry.key)): entry.fits for entry in run.loaded()}
        lacking = sorted(key for key in self._needed - self._readers.keys() if not fits.get(_variant(key)))
        if gone := [key for key in lacking if not _registering(self._tree.after, key)]:
            return tuple(dict.fromkeys(map(self._describe_gone, gone)))
        if not lacking:
            return (f"on the compiled kernels, {run.failure}",)
        causes = [
            f"{key.name} takes other arguments than in Paddle {self._version}; use a closer release"
            if _variant(key) in fits
            else f"{key.name} is kept, but could not be built from {_registering(self._tree.after, key)[0]}"
            for key in lacking
        ]
        raise cannot_run(causes, so_far)

    def _describe_gone(self, key: Key) -> str:
        why = "pruning removed" if _registering(self._tree.before, key) else "the tree does not register"
        return f"a model needs the kernel {key.name} for {key.dtype}, which {why}"


def cannot_run(causes: Iterable[str], so_far: Verification) -> OpvetError:
    lines = [*dict.fromkeys(causes), *(f"Not verified: {line}" for line in so_far.unchecked)]
    return OpvetError("\n  ".join(["cannot run the models on the compiled kernels:", *lines]))


def _registering(registry: TreeRegistry, key: Key) -> list[str]:
    """The sources that have this kernel for the CPU. Inference does not use strided kernels."""
    found = on_cpu(registry.by_name.get(key.name, ()))
    return [each.site.file.name for each in found if key.dtype in each.dtypes and each.layout != "STRIDED"]


def _variant(key: Key) -> tuple[str, str, str, bool]:
    """Paddle takes a kernel for any layout where the one that it asks for is missing."""
    return key.name, key.backend, key.dtype, key.layout == "STRIDED"
