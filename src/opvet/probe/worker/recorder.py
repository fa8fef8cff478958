"""Collect the distinct calls of a running script."""

from __future__ import annotations

import os
import threading
import weakref
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from opvet.probe.model.call import Call
from opvet.probe.model.program import Amp
from opvet.probe.model.recording import CallUsage, Recording, ScriptLine, Watch
from opvet.probe.worker.script_calls import form_of, with_values
from opvet.probe.worker.user_code import origin_at, users_line
from opvet.target import eager, watch

# From one line and layer, for one API. A step count, or a batch's length, would otherwise be new for ever.
_MOST_FORMS, _MOST_NUMBERS = 64, 16
_MOST_ORIGINS = 200
_TOO_MANY_FORMS = f"one line calls it with more than {_MOST_FORMS} sets of shapes, and the rest are left out"
_TOO_MANY_NUMBERS = (
    f"one line calls it with more than {_MOST_NUMBERS} sets of options, and the rest are left out"
)
_CUSTOM = "it is a custom op; check it with --op"
_OWN_BACKWARD = "it is a PyLayer; check its backward with --op"

Line = tuple[str, int]


@dataclass
class _SeenCall:
    call: Call
    usage: CallUsage
    origins: dict[object, list[ScriptLine]] = field(default_factory=dict)  # by site
    outputs: int = 0  # none for a call that has only raised, or a query such as `item`
    reached: set[int] = field(default_factory=set)  # the outputs that have had a gradient


class Recorder:
    def __init__(
        self, request: Watch, announce: Callable[[Call, CallUsage], None], stop: Callable[[Recording], None]
    ) -> None:
        """`announce` hears of each new call before it is made. `stop` ends the process."""
        self._announce = announce
        self._patience, self._stop, self._process = request.patience, stop, os.getpid()
        self._scene, self._lock = watch.Scene(), threading.RLock()
        self._entries: dict[object, _SeenCall] = {}
        self._forms: dict[object, Counter[object]] = {}  # by site: how many calls each set of tensors has
        self._makers: dict[int, Line | None] = {}  # by the id of each layer
        self._left_out: dict[tuple[str, str], None] = {}
        self._devices: set[str] = set()
        self._made = self._made_at_news = 0
        watch.watch(request.apis, self._scene, self)

    def recording(self, stopped_at: ScriptLine | None = None) -> Recording:
        with self._lock:
            entries = [entry for entry in self._entries.values() if entry.outputs]
            # A script that is stopped before its first backward step may still have one.
            knows_backward = stopped_at is None or any(entry.reached for entry in entries)
            calls = [_finished(entry, knows_backward) for entry in entries]
            queries = {entry.call.api for entry in self._entries.values()} - {call.api for call, _ in calls}
            left_out = [(api, reason) for api, reason in self._left_out if api not in queries]
            return Recording(calls, self._made, sorted(self._devices), left_out, stopped_at)

    def on_new_layer(self, layer: watch.Layer) -> None:
        self._makers[id(layer)] = users_line()
        weakref.finalize(layer, self._makers.pop, id(layer), None)

    def on_own_backward(self, name: str) -> None:
        self._left_out[name, _OWN_BACKWARD] = None

    def on_call(
        self, api: str, args: tuple[Any, ...], kwargs: dict[str, Any], make: Callable[[], Any]
    ) -> Any:
        given = list(filter(eager.is_tensor, eager.flattened([args, list(kwargs.values())]).values()))
        only_creates = not any(eager.is_allocated(tensor) or 0 in tensor.shape for tensor in given)
        if only_creates or os.getpid() != self._process:  # a data loader's processes have nowhere to report
            return make()
        with self._lock:
            try:
                entry = self._note(api, args, kwargs)
            except Exception as reason:  # an argument that opvet cannot read is no fault of the script
                entry = None
                self._left_out[api, str(reason).partition("\n")[0]] = None
        result = make()
        with self._lock:
            if entry:
                self._devices.add(watch.device_of(given[0]))
                _follow_gradients(
                    entry, list(eager.flattened(given[0] if result is None else result).values())
                )
            self._made += 1
            if self._made - self._made_at_news >= self._patience:
                self._stop(self.recording(origin_at(users_line() or ("", 0))))
        return result

    def _note(self, api: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _SeenCall | None:
        """Before the call is made, since it may overwrite its tensors or kill the process."""
        if api == watch.CUSTOM_OP:
            self._left_out[args[0], _CUSTOM] = None
            return None
        call, tensors = form_of(api, args, kwargs)
        amp, layers, line = self._scene.amp, self._scene.layers, users_line()
        usage = CallUsage(amp=amp and Amp(*amp), to_static=self._scene.to_static)
        # Each layer of a deep model is a site of its own, and so news, however alike they are.
        key, site = (call.text, usage.text), (api, line, id(layers[-1]) if layers else 0)
        if key not in self._entries:
            if not self._take_room(site, call):
                return None
            self._entries[key] = _SeenCall(with_values(call, tensors), usage)
            self._announce(self._entries[key].call, replace(usage, origins=tuple(self._origins(line))))
        entry = self._entries[key]
        if site not in entry.origins and len(entry.origins) < _MOST_ORIGINS:
            entry.origins[site] = self._origins(line)
            self._made_at_news = self._made + 1
        return entry

    def _take_room(self, site: object, call: Call) -> bool:
        forms, form = self._forms.setdefault(site, Counter()), tuple(call.tensors)
        if form not in forms and len(forms) >= _MOST_FORMS:
            self._left_out[call.api, _TOO_MANY_FORMS] = None
        elif forms[form] >= _MOST_NUMBERS:
            self._left_out[call.api, _TOO_MANY_NUMBERS] = None
        else:
            forms[form] += 1
            return True
        return False

    def _origins(self, line: Line | None) -> list[ScriptLine]:
        layers = self._scene.layers
        name = watch.layer_name(layers) if layers else ""
        maker = self._makers.get(id(layers[-1])) if layers else None
        return [
            *([origin_at(line, name)] if line else []),
            *([origin_at(maker, name, makes_layer=True)] if maker else []),
        ]


def _follow_gradients(entry: _SeenCall, outputs: list[Any]) -> None:
    """A gradient that the script never takes cannot harm it."""
    entry.outputs = len(outputs) if any(map(eager.is_tensor, outputs)) else 0
    for k, output in enumerate(outputs):
        if (
            k not in entry.reached
            and eager.is_tensor(output)
            and not (output.stop_gradient or output.is_leaf)
        ):
            output.register_hook(partial(_note_gradient, entry, k))


def _note_gradient(entry: _SeenCall, output: int, gradient: Any) -> None:
    if gradient is None or not eager.is_allocated(gradient):
        return
    # Where another output is used, Paddle may fill this one's gradient with zeros.
    if entry.outputs == 1 or eager.values_of(gradient).any():
        entry.reached.add(output)


def _finished(entry: _SeenCall, knows_backward: bool) -> tuple[Call, CallUsage]:
    call = entry.call
    if knows_backward and not entry.reached:
        call = call.with_tensors([replace(spec, wants_gradient=False) for spec in call.tensors])
    origins = dict.fromkeys(origin for at_site in entry.origins.values() for origin in at_site)
    unused = [k for k in range(entry.outputs) if entry.reached and k not in entry.reached]
    return call, replace(entry.usage, origins=tuple(origins)[:_MOST_ORIGINS], unused=tuple(unused))
