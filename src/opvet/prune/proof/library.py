"""The steps of a proof: compile, judge the symbols, and run the models."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opvet.errors import OpvetError
from opvet.findings.phrases import plural
from opvet.prune.plan import KernelBuild, Verification
from opvet.prune.proof.models import ModelCheck, cannot_run
from opvet.prune.proof.needs import Needs
from opvet.prune.proof.objects import KernelObject, ObjectBuilder, Progress, Uncompiled, describe_unverified
from opvet.prune.pruned import PrunedTree
from opvet.prune.tracer.models import SavedModel
from opvet.prune.tracer.session import Session
from opvet.target.compiler import Compiler
from opvet.target.interpreter import Interpreter
from opvet.target.loadable import LoadableBuild
from opvet.target.symbols import code_size


@dataclass(frozen=True)
class Proof:
    """What the user asked for."""

    interpreter: Interpreter
    compiler: Compiler
    models: tuple[SavedModel, ...]
    settings: Mapping[str, Any]
    timeout: float
    is_traced_with_onednn: bool
    progress: Progress

    def verify(self, tree: PrunedTree) -> Verification:
        build = LoadableBuild(self.interpreter, tree.root)
        with tempfile.TemporaryDirectory(prefix="opvet-prune-") as scratch:
            check = self._model_check(tree, Path(scratch))
            builder = ObjectBuilder(tree, build, self.compiler, Path(scratch), self.progress)
            objects, failures = builder.kept()
            result = _of_compiling(tree, failures)
            not_run = Verification(
                unchecked=("no model was run" + ("" if check else "; give --model for that"),)
            )
            if not objects:
                if result.passed:
                    causes = result.unchecked if failures else ["the plan keeps no C++ source for the CPU"]
                    raise OpvetError("\n  ".join([f"nothing was compiled against {build.include}:", *causes]))
                return result + not_run
            library = builder.link(objects)
            needs = Needs(tree, build, builder, objects, library)
            result += needs.verification() + Verification(
                build=_sizes(build, objects, failures, library.path)
            )
            if check is None or not result.passed:
                return result + not_run
            self.progress("running the models on the compiled kernels")
            if not (loadable := needs.loadable()):
                raise cannot_run(["every compiled source lacks a symbol"], result)
            return check.run((library if loadable == objects else builder.link(loadable)).path, result)

    def _model_check(self, tree: PrunedTree, scratch: Path) -> ModelCheck | None:
        if not self.models:
            return None
        self.progress("running the models on the wheel")
        check = ModelCheck(Session(self.interpreter, self.models, self.settings, self.timeout, scratch), tree)
        if self.is_traced_with_onednn:
            check.refuse_onednn_list()
        return check


def _of_compiling(tree: PrunedTree, failures: Sequence[Uncompiled]) -> Verification:
    problems = [f"{each.source} no longer compiles: {each.message}" for each in failures if each.is_new]
    unchecked = list(describe_unverified([each for each in failures if not each.is_new]))
    if others := [name for name in tree.kept_sources() if not tree.is_for_cpu(name)]:
        count = plural(len(others), "source")
        unchecked.append(f"{count} for another backend, vendored or not in C++, such as {others[0]}")
    if tree.has_framework:
        unchecked.append("Paddle's framework, which was not compiled: the wheel's stood in for it")
    return Verification(tuple(problems), unchecked=tuple(unchecked))


def _sizes(
    build: LoadableBuild, objects: Sequence[KernelObject], failures: Sequence[Uncompiled], library: Path
) -> KernelBuild:
    return KernelBuild(
        compiled=tuple(each.source for each in objects),
        not_compiled={each.source: each.message for each in failures},
        object_bytes=sum(each.path.stat().st_size for each in objects),
        code_bytes=code_size([library]),
        wheel_code_bytes=code_size(build.kernel_libraries),
    )
