"""`opvet trace`: the kernels that saved models need."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

from opvet.errors import OpvetError
from opvet.prune.keeplist import KeepList, KeptKernel, read_keep_list
from opvet.prune.tracer.keys import OPEN, Key, LiveRegistry
from opvet.prune.tracer.logs import KernelUse, Request, any_variant
from opvet.prune.tracer.models import StrPath, StrPaths, find_models
from opvet.prune.tracer.session import ModelRun, Session, run_settings
from opvet.prune.tracer.verify import TraceVerification, verify_kernels
from opvet.registry.suggest import did_you_mean
from opvet.target.interpreter import Interpreter


@dataclass(frozen=True)
class Trace:
    """What tracing found. Its JSON is a keep-list."""

    keep_list: KeepList
    registered: int  # kernel names in the whole build
    models: Mapping[str, Mapping[str, str]]  # the sample inputs that each model ran on
    warnings: tuple[str, ...]
    verification: TraceVerification | None

    def to_json(self) -> dict[str, Any]:
        return {
            **self.keep_list.to_json(),
            "registered": self.registered,
            "models": [{"path": path, "inputs": dict(inputs)} for path, inputs in self.models.items()],
            "warnings": list(self.warnings),
            "verification": self.verification and asdict(self.verification),
        }


def trace(
    models: StrPaths,
    *,
    python: StrPath | None = None,
    parameters: StrPaths = (),
    inputs: Mapping[str, StrPath] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    device: Literal["cpu", "gpu"] = "cpu",
    onednn: bool | None = None,
    optimize: bool = True,
    new_ir: bool = False,
    verify: bool = False,
    keep: StrPath | KeepList | None = None,
    timeout: float = 600,
) -> Trace:
    """Run saved models through paddle.inference, and list the kernels that they need.

    `parameters` has the weights of each model in turn, where they are not found beside it.
    `inputs` maps input names to .npy files, and `shapes` sizes the inputs that are made up.
    `verify` runs the models again with only the traced kernels, or with only those of `keep`.
    """
    saved = find_models(models, parameters)
    if not saved:
        raise OpvetError("no model to trace")
    given = keep if keep is None or isinstance(keep, KeepList) else read_keep_list(keep)
    settings = run_settings(inputs, shapes, device=device, onednn=onednn, optimize=optimize, new_ir=new_ir)
    with tempfile.TemporaryDirectory(prefix="opvet-trace-") as scratch:
        session = Session(Interpreter(python), saved, settings, timeout, Path(scratch))
        return _trace(session, given, verify=verify or given is not None)


def _trace(session: Session, given: KeepList | None, *, verify: bool) -> Trace:
    run = session.first_run()
    fed = {str(model.program): run.inputs(index) for index, model in enumerate(session.models)}
    version, registry = run.registry()
    requests = [*run.requests(), *_branch_requests(session, run)]
    for index, model in enumerate(session.models):
        if not any(request.model == index for request in requests):
            raise OpvetError(
                f"Paddle {version} reported no kernel for {model.program}, so it cannot be traced"
            )
        requests += run.placement_requests(index)
    needed, outside = _resolve(requests, registry, session.settings["device"].upper())
    traced = KeepList(_entries(needed), version)
    warnings = [f"{name} is not a phi kernel, so no keep-list governs it" for name in outside]
    warnings += session.guessed_weights(run)
    verification = None
    if verify:
        kept = needed if given is None else _listed_keys(given, registry, version)
        verification = verify_kernels(session, run, map(registry.printed, kept))
        if lacking := sorted({key.name for key in needed.keys() - set(kept)}):
            warnings.append(f"the given list lacks traced kernels, or variants of them: {', '.join(lacking)}")
    return Trace(traced, len(registry.names), fed, tuple(warnings), verification)


def _branch_requests(session: Session, run: ModelRun) -> list[Request]:
    branching = list(filter(run.has_unseen_branches, range(len(session.models))))
    if not branching:
        return []
    started = session.run("branches", logged=True, branching=branching)
    if started.failure:
        raise OpvetError(started.failure)
    transfers = ["transfer_layout", "cast"]
    if session.settings["device"] == "gpu":
        transfers += ["memcpy_d2h", "memcpy_h2d"]
    # A branch has an executor of its own, which inserts these between ops as it needs them.
    inserted = [Request(branching[0], any_variant(name), KernelUse.BRANCH) for name in transfers]
    return [*started.requests(), *inserted]


def _resolve(
    requests: Iterable[Request], registry: LiveRegistry, device: str
) -> tuple[dict[Key, KernelUse], list[str]]:
    """Each needed kernel with its strongest reason, and the names that ran outside the registry."""
    needed: dict[Key, KernelUse] = {}
    outside = set()
    for request in sorted(
        set(requests), key=lambda request: (list(KernelUse).index(request.use), request.key)
    ):
        selected = registry.select(request.key, device)
        if request.use is KernelUse.LOOKUP:
            selected = _looked_up(request.key, selected, needed)
        for key in selected:
            needed.setdefault(key, request.use)
        if request.key.name not in registry.names and request.use is KernelUse.RUN:
            outside.add(request.key.name)
    for key in [key for key, use in needed.items() if use is not KernelUse.LOOKUP]:
        for fallback in registry.fallbacks(key):
            needed.setdefault(fallback, KernelUse.FALLBACK)
    return needed, sorted(outside)


def _looked_up(request: Key, selected: list[Key], needed: Iterable[Key]) -> list[Key]:
    """A lookup takes no fallback, and one that names no backend is content with any kernel of the name."""
    if request.backend != OPEN:
        return [key for key in selected if key.backend == request.backend]
    if any(key.name == request.name for key in needed):
        return []
    return [key for key in selected if key.dtype == "float32"] or selected


def _entries(needed: Mapping[Key, KernelUse]) -> tuple[KeptKernel, ...]:
    entries = []
    for variant, group in groupby(sorted(needed), lambda key: (key.name, key.backend, key.layout)):
        keys = list(group)
        reason = min((needed[key] for key in keys), key=list(KernelUse).index)
        entries.append(KeptKernel(*variant, tuple(key.dtype for key in keys), reason.value))
    return tuple(entries)


def _listed_keys(given: KeepList, registry: LiveRegistry, version: str) -> list[Key]:
    if unknown := sorted(given.names - registry.names):
        hint = did_you_mean(unknown[0], registry.names)
        raise OpvetError(f"Paddle {version} has no kernel {unknown[0]}{hint}")
    return [key for kernel in given.kernels for key in registry.matching(kernel)]
