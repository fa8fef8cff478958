"""Read which kernels Paddle asked for from what it prints."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum

from opvet.prune.tracer.keys import ANY_LAYOUT, OPEN, Key, parse_key
from opvet.prune.tracer.worker.marks import PREFIX

# PIR prints each program once it has kernels, to standard output. The old executor logs each choice.
ENVIRONMENT = {
    "FLAGS_print_ir": "1",
    "GLOG_vmodule": "operator=6,infershape_utils=3",
    "GLOG_v": "0",
    "GLOG_minloglevel": "0",
    "GLOG_logtostderr": "1",
}

_LOWERED = re.compile(r'kernel_key:(<backend:[^|>]+\|layout:[^|>]+\|dtype:\w+>),kernel_name:"(\w+)"')
_CHOSEN = re.compile(r"kernel name: (\w+) \| kernel key: (\([^,]+, [^,]+, \w+\))")
_NOT_CHOSEN = re.compile(r"ChoosePhiKernel - kernel `(\w+)` not found")
_SIGNATURE = re.compile(r"BuildInferMetaContext: op kernel signature - .*?name: (\w+)")
_TOP_LEVEL_INDENT = 4


class KernelUse(StrEnum):
    """Why a kernel is needed, the strongest reason first."""

    RUN = "runs"
    LOAD = "runs while the model loads"
    BRANCH = "in a branch or loop"
    LOOKUP = "looked up, though it never runs"
    FALLBACK = "fallback for other shapes or processors"


@dataclass(frozen=True)
class Request:
    model: int
    key: Key
    use: KernelUse


def lowered_requests(lines: Iterable[str]) -> Iterator[Request]:
    """From PIR's output. A model's last program is the model; earlier ones fold its constants."""
    programs: dict[int, list[list[tuple[Key, bool]]]] = {}
    for (_, model, *_), line in _in_phases(lines):
        if line.startswith("IR after lowering"):
            programs.setdefault(int(model), []).append([])
        elif (match := _LOWERED.search(line)) and int(model) in programs:
            nested = len(line) - len(line.lstrip()) > _TOP_LEVEL_INDENT
            programs[int(model)][-1].append((parse_key(match[2], match[1]), nested))
    for index, (*folded, main) in programs.items():
        yield from (Request(index, key, KernelUse.LOAD) for program in folded for key, _ in program)
        yield from (
            Request(index, key, KernelUse.BRANCH if nested else KernelUse.RUN) for key, nested in main
        )


def chosen_requests(lines: Iterable[str]) -> Iterator[Request]:
    """From the old executor's log."""
    uses = {"load": KernelUse.LOAD, "run": KernelUse.RUN, "branch": KernelUse.BRANCH}
    undecided: dict[tuple[str, ...], bool] = {}
    for phase, line in _in_phases(lines):
        if phase[0] not in uses:
            continue
        model, use = int(phase[1]), uses[phase[0]]
        if use is KernelUse.BRANCH:
            undecided.setdefault(phase, True)
        if match := _CHOSEN.search(line):
            undecided[phase] = False
            yield Request(model, parse_key(match[1], match[2]), use)
        elif match := _NOT_CHOSEN.search(line):
            # The op falls back to another backend, or to a kernel outside phi.
            yield Request(model, any_variant(match[1]), use)
        elif match := _SIGNATURE.search(line):
            # Shape inference reads a kernel's signature, and not always that of the kernel that runs.
            yield Request(model, any_variant(match[1]), KernelUse.LOOKUP)
    for phase in filter(undecided.get, undecided):
        yield Request(int(phase[1]), any_variant(phase[-1]), KernelUse.BRANCH)


def last_phase(lines: Iterable[str]) -> tuple[str, ...]:
    """The words of the last mark, or none if the worker never reached a model."""
    marks = [line for line in lines if line.startswith(PREFIX)]
    return tuple(marks[-1].split()[1:]) if marks else ()


def any_variant(name: str) -> Key:
    return Key(name, OPEN, ANY_LAYOUT, OPEN)


def _in_phases(lines: Iterable[str]) -> Iterator[tuple[tuple[str, ...], str]]:
    phase: tuple[str, ...] = ()
    for line in lines:
        if line.startswith(PREFIX):
            phase = tuple(line.split()[1:])
        if phase:
            yield phase, line
