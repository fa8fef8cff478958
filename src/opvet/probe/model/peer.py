"""What passes between a worker and its PyTorch process."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from opvet.probe.model.arrays import Array
from opvet.probe.model.codec import Storable
from opvet.probe.model.program import Program


@dataclass(frozen=True)
class ApiSignature(Storable):
    """That of Paddle's API, by which its arguments are mapped."""

    parameters: tuple[str, ...]
    defaults: dict[str, Any]


@dataclass(frozen=True)
class PeerQuestion(Storable):
    program: Program  # with Paddle's outputs, from which backward starts
    signature: ApiSignature


@dataclass(frozen=True)
class PeerReply(Storable):
    results: tuple[Array, ...] = ()
    gradients: tuple[tuple[int, Array], ...] = ()  # by input; none where backward fails
    error: str = ""  # it has no counterpart, or refuses the call
    breakdown: str = ""  # why PyTorch could not answer at all
