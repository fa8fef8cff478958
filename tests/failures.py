"""Failures as the probe would record them."""

from dataclasses import replace

from opvet.probe.model.call import Call, TensorSpec
from opvet.probe.model.case import Case, Trial
from opvet.probe.model.failure import Failure
from opvet.probe.model.program import Program
from opvet.probe.worker.checks.replay import Replay


def program(api, *args, **options):
    return Program(Call(api, args or (TensorSpec((2, 3), "float32"),)), **options)


def failure(shown, *guilty, check=None, when="", cause="", **fields):
    case, trial = Case(check or Replay(), shown), Trial(shown, when=when, cause=cause)
    wrong = Failure(case, trial, "wrong", "results", "gives a wrong result", "[1.]", "[2.]", guilty=guilty)
    return replace(wrong, **fields)
