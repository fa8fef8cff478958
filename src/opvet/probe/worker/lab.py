"""Where a check runs its programs and has them judged."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from opvet.probe.model.arrays import Array
from opvet.probe.model.call import Call
from opvet.probe.model.case import Case, NotRun, Trial
from opvet.probe.model.expectations import Written
from opvet.probe.model.failure import Failure, Outcome, fault_of
from opvet.probe.model.observation import Observation, StageError
from opvet.probe.model.operator import Waiver
from opvet.probe.model.peer import PeerQuestion
from opvet.probe.model.program import Program, Stage
from opvet.probe.model.settings import NEEDS_PEER, Settings
from opvet.probe.worker.interpreter import Execution
from opvet.probe.worker.notes import Notes
from opvet.probe.worker.own_reference import reference_results
from opvet.probe.worker.peer.line import PeerLine
from opvet.probe.worker.waivers import why_waived
from opvet.target import compat, memory, process
from opvet.target.messages import error_summary, is_declared_limit

_LARGEST_KEPT = 10_000  # elements
_RUNS_TO_REVEAL_RANDOMNESS = 4
_KILLS = StageError("forward", "the process dies on it", killed=True)


class Failed(Exception):
    """Ends a case."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Lab:
    """It serves one API. Each program runs once, however many cases and checks ask for it."""

    empty_tensors_get_gradients = staticmethod(compat.empty_tensors_get_gradients)
    has_static_amp = staticmethod(compat.has_static_amp)
    cpu_has_bfloat16 = staticmethod(compat.cpu_has_bfloat16)
    has_static_programs = staticmethod(compat.has_pir_inference)
    onednn_kernels = staticmethod(compat.onednn_kernels)
    eager_amp_engages = staticmethod(compat.eager_amp_engages)

    def __init__(
        self,
        settings: Settings,
        notes: Notes,
        *,
        guarded: bool,
        waivers: Sequence[Waiver] = (),
        fatal: Iterable[Program] = (),
        kept: dict[str, Observation] | None = None,
        peer: PeerLine | None = None,
        logged: set[object] | None = None,
    ) -> None:
        """With `logged`, the kernels of each new form of program are logged."""
        self._logged = logged
        self.settings = settings
        self.guarded = guarded  # whether an overrun of a tensor faults at once
        self._notes, self._waivers = notes, waivers
        self._fatal = {program.text for program in fatal}
        self._kept = {} if kept is None else kept
        self._latest: dict[str, Observation] = {}  # the last two of a user's large calls
        self._peer = peer
        self._case: Case | None = None
        self._launched: tuple[str, ...] = ()
        self._outcome = Outcome("not_applicable")

    def examine(self, case: Case) -> Outcome:
        self._case, self._launched, self._outcome = case, (), Outcome("not_applicable")
        self._notes.announce(case=case)
        try:
            case.check.examine(case.program, self)
        except Failed as failed:
            return Outcome("failed", failed.failure.fault, failed.failure)
        except NotRun as reason:
            return Outcome("not_run", str(reason))
        except OSError:
            raise  # such as a full disk, which no later case would survive either
        except Exception as error:
            return Outcome("not_run", f"the check itself raised {error_summary(error)}")
        return self._outcome

    def attempt(self, program: Program, when: str = "") -> Observation:
        """Run a program to learn from it. If it kills the process, it becomes a case of its own."""
        if program.text in self._fatal:
            return Observation(error=_KILLS)
        return self._kept_for(program) or self._observation(Trial(program, when=when), own=False)

    def reference(self, program: Program) -> Observation:
        """The same, for a program without which the case means nothing."""
        seen = self.attempt(program)
        if seen.error and seen.error.killed:
            raise NotRun("the process dies without this check's condition too")
        if seen.error:
            raise NotRun(_why_no_inputs(seen.error) or "the unchanged call is refused")
        return seen

    def evaluate(self, program: Program, arrays: Sequence[Array] | None = None) -> Observation:
        """Run a program afresh, maybe on other values."""
        if program.text in self._fatal:
            return Observation(error=_KILLS)
        return self._run(Trial(program), own=False, arrays=arrays)

    def ask_peer(self, question: PeerQuestion) -> Observation:
        """What PyTorch makes of a program. Where it has no counterpart or refuses, that is the error."""
        if self._peer is None:
            raise NotRun(NEEDS_PEER)
        if (reply := self._kept.get(question.text) or self._latest.get(question.text)) is None:
            reply = self._peer.ask(question, lambda: self._notes.announce(case=self._case))
            self._keep(question.text, question.program, reply)
        return reply

    def ask_reference(self, reference: str, call: Call, arrays: Sequence[Array]) -> list[Array]:
        """What the function of a custom op's author gives. The op is not blamed if that dies."""
        self._notes.announce(case=self._case)
        return reference_results(reference, call, arrays)

    def footprint(self, program: Program) -> memory.Footprint | None:
        """What a run costs. None where it raises."""
        if not memory.can_measure():
            raise NotRun("memory use cannot be measured on this system")
        cost = memory.Footprint()
        failed = program.text in self._fatal or self._run(Trial(program), own=False, footprint=cost).error
        return None if failed else cost

    def observe(self, trial: Trial) -> Observation:
        """Run a trial's program, and judge nothing yet. A death is this case's failure."""
        return self._observation(trial, own=True)

    def hold(self, trial: Trial) -> Observation:
        """End the case as failed unless the trial holds. After a refusal, the observation has its error."""
        if any(expectation.subject.kind in ("input", "base") for expectation in trial.expect):
            return self._judged(trial, self._run(trial, own=True, reads_inputs=True))
        return self._judged(trial, self.observe(trial))

    def insist(self, trial: Trial) -> None:
        """As `hold`, but not even a declared limit excuses an error."""
        seen = self.hold(trial)
        if error := seen.error:
            fault = fault_of("raises", error.stage)
            raise self._failed(trial.expecting(()), seen, error.stage, fault, error.summary, trial.expected)

    def hold_written(self, trial: Trial) -> Observation:
        """As `hold`, for a trial whose results and gradients must not depend on what fresh memory held."""
        seen = self.observe(trial)
        faults = {"result": "returns uninitialised memory", "gradient": "leaves a gradient uninitialised"}
        # The later outputs of a raw op are for its own backward, and some stay unwritten by design.
        is_raw = trial.program.call.api.startswith("paddle._")
        subjects = [each for each in seen.values if not (is_raw and each.kind == "result" and each.index)]
        written = [Written(faults[subject.kind], subject) for subject in subjects]
        return self._judged(trial.expecting([*trial.expect, *written]), seen)

    def _judged(self, trial: Trial, seen: Observation) -> Observation:
        if seen.error:
            self._judge_error(trial, seen, seen.error)
        else:
            self._judge_values(trial, seen)
        return seen

    def _judge_error(self, trial: Trial, seen: Observation, error: StageError) -> None:
        if reason := _why_no_inputs(error):
            raise NotRun(reason)
        said = error.message.partition("(at ")[0]
        if error.stage in trial.may_refuse or is_declared_limit(error.message) or trial.is_limit(said):
            self._outcome = Outcome("refused", error.summary)
        elif error.summary.startswith("MemoryError"):
            raise NotRun("it ran out of memory")
        else:
            fault = fault_of("raises", error.stage)
            raise self._failed(
                replace(trial, expect=()), seen, error.stage, fault, error.summary, trial.expected
            )

    def _judge_values(self, trial: Trial, seen: Observation) -> None:
        needs_second_run = any(isinstance(expectation, Written) for expectation in trial.expect)
        if (
            needs_second_run
            and not seen.again
            and any(0 not in value.shape for value in seen.values.values())
        ):
            seen.again = self._run(trial, own=True, filler=memory.OTHER_POISON)
        for expectation in trial.expect:
            if (violation := expectation.violation(seen)) is None:
                continue
            if (
                isinstance(expectation, Written)
                and trial.condition
                and self._is_random(trial, expectation, seen)
            ):
                continue
            if reason := why_waived(self._waivers, self._case, expectation, trial.program, seen):
                self._outcome = Outcome("not_run", reason)
                continue
            stage: Stage = "gradients" if expectation.subject.kind == "gradient" else "results"
            shown = replace(trial, expect=violation.shown_by)
            failed = self._failed(
                shown, seen, stage, expectation.fault, violation.happened, violation.expected
            )
            raise Failed(replace(failed.failure, needs_poison=self._depends_on_filler(shown, seen)))
        if self._outcome.status == "not_applicable":
            self._outcome = Outcome("passed")

    def _is_random(self, trial: Trial, written: Written, seen: Observation) -> bool:
        """A changed argument can make an op random, and then it differs on the same filler too."""
        if not seen.values[written.subject].allocated:
            return False
        runs = (self._run(trial, own=True) for _ in range(_RUNS_TO_REVEAL_RANDOMNESS))
        return any(written.violation(replace(seen, again=again)) for again in runs)

    def _depends_on_filler(self, trial: Trial, seen: Observation) -> bool:
        subject = trial.expect[0].subject
        if (
            not trial.program.can_be_poisoned
            or subject not in seen.values
            or seen.values[subject].array is None
        ):
            return False
        again = seen.again or self._run(trial, own=True, filler=memory.OTHER_POISON)
        return Written("", subject).violation(replace(seen, again=again)) is not None

    def _failed(
        self, trial: Trial, seen: Observation, stage: Stage, fault: str, happened: str, expected: str
    ) -> Failed:
        assert self._case is not None
        kind: Any = "wrong" if trial.expect else "raises"
        shown = trial.knowing(seen.outputs)
        return Failed(Failure(self._case, shown, kind, stage, fault, happened, expected, self._launched))

    def _kept_for(self, program: Program) -> Observation | None:
        if seen := self._kept.get(program.text) or self._latest.get(program.text):
            self._launched = self._launched or seen.kernels
            self._log_again(program, seen)  # discovery may have run it, and logs nothing
        return seen

    def _observation(self, trial: Trial, *, own: bool) -> Observation:
        program = trial.program
        if (seen := self._kept_for(program)) is None:
            seen = self._run(trial, own=own)
            self._keep(program.text, program, seen)
        return seen

    def _keep(self, key: str, program: Program, seen: Observation) -> None:
        if program.shapes and not program.static:
            return
        if program.call.size <= _LARGEST_KEPT:
            self._kept[key] = seen
        elif program.call.is_users:
            self._latest = {**dict(list(self._latest.items())[-1:]), key: seen}

    def _run(self, trial: Trial, *, own: bool, filler: int = memory.POISON, **options: Any) -> Observation:
        if self._case is None:  # in discovery, each program stands alone
            self._launched = ()
        self._notes.announce(replace(trial, expect=()) if trial.expect else trial, self._case, own=own)
        program, on_device = trial.program, self.settings.device != "cpu"
        is_poisoned = program.can_be_poisoned if own else not program.huge
        memory.fill_fresh_memory(filler if is_poisoned else memory.UNTOUCHED)
        # A static program is slow to run twice, and the eager run before it has shown what it is made of.
        is_logged = bool(program.static and program.static.runs) and self._is_new(program, self._launched)
        with process.kernels_logged() if is_logged else contextlib.nullcontext():
            seen = Execution(program, self._advance, on_device=on_device, **options).observe()
        self._launched = self._launched or seen.kernels
        if not options:
            self._log_again(program, seen)
        return seen

    def _log_again(self, program: Program, seen: Observation) -> None:
        """Only a run shows which ops an eager call uses, so one with new ones is run again."""
        is_cheap = not (program.static or program.to_static or program.huge)
        if is_cheap and not seen.error and self._is_new(program, seen.kernels):
            self._notes.announce(Trial(program), self._case)
            with process.kernels_logged():
                Execution(program, self._advance, on_device=self.settings.device != "cpu").observe()

    def _is_new(self, program: Program, kernels: tuple[str, ...]) -> bool:
        """Whether it may launch kernels that are not logged yet. It then counts as logged."""
        if self._logged is None:
            return False
        mode = program.static and (
            program.static.decomposed,
            bool(program.static.unknown),
            program.deployment,
        )
        # One op has other kernels for other inputs, such as a sparse gradient.
        call = (
            ()
            if program.static
            else (program.call.api, program.call.kwargs.get("sparse"), *program.call.storages)
        )
        form = (kernels, call, bool(program.wrt), program.derivative is None, program.amp, mode)
        if form in self._logged:
            return False
        self._logged.add(form)
        return True

    def _advance(self, stage: Stage, seen: Observation) -> None:
        self._notes.advance(stage, self._launched or seen.kernels, seen.outputs)


def _why_no_inputs(error: StageError) -> str:
    if error.stage != "inputs":
        return ""
    return (
        "this build makes a copy, not a view"
        if "not a view" in error.summary
        else "its inputs cannot be made"
    )
