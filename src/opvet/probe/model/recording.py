"""What a user's script was seen to do."""

from __future__ import annotations

from dataclasses import dataclass, field

from opvet.probe.model.call import Call
from opvet.probe.model.codec import Storable
from opvet.probe.model.program import Amp


@dataclass(frozen=True)
class ScriptLine(Storable):
    """A line of the user's own code that leads to a call."""

    path: str  # absolute
    line: int
    source: str = ""  # the line's text
    layer: str = ""  # the innermost one, such as "encoder.norm (LayerNorm)"
    makes_layer: bool = False  # the line constructs that layer, and does not call it


@dataclass(frozen=True)
class CallUsage(Storable):
    """How a script makes a call. Its tensors say which of them want a gradient."""

    origins: tuple[ScriptLine, ...] = ()
    unused: tuple[int, ...] = ()  # the outputs that backward does not reach
    amp: Amp | None = None
    to_static: bool = False


@dataclass(frozen=True)
class Watch(Storable):
    """What the recorder is asked to do."""

    apis: list[str]  # a function that has several of these names is recorded under the first
    patience: int


@dataclass(frozen=True)
class Recording(Storable):
    calls: list[tuple[Call, CallUsage]]  # the distinct ones, in the order of their first use
    made: int  # in all
    devices: list[str]
    left_out: list[tuple[str, str]] = field(default_factory=list)  # APIs, each with the reason
    stopped_at: ScriptLine | None = None  # where it was stopped, if it did not end by itself
    death: str = ""  # how it has died, in full; its calls are then only those of the journal
