"""Wrap Paddle's functions, so that each outermost call of one is seen with its layers and its mode."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import paddle

from opvet.target import custom_ops
from opvet.target.apis import exists, resolve

Function = Callable[..., Any]
Layer = Any
CUSTOM_OP = "custom op"  # stands for an API; the first argument is the op's name

# These make, move or store weights. What they call on the way is not the model's work.
_OPAQUE = (
    "paddle.nn.initializer.Initializer.__call__",
    "paddle.nn.Layer.set_state_dict",
    "paddle.nn.Layer.set_dict",
    "paddle.nn.Layer.load_dict",
    "paddle.nn.Layer._apply",
    "paddle.amp.decorate",
    "paddle.to_tensor",
    "paddle.load",
    "paddle.save",
    "paddle.jit.save",
    "paddle.flops",
    "paddle.summary",
)


class Scene(threading.local):
    """What surrounds a call, in its own thread."""

    def __init__(self) -> None:
        self.is_inside = False  # of a call that is seen already, or of an opaque one
        self.layers: list[Layer] = []  # the outermost first
        self.amp: tuple[str, str] | None = None  # the level and the dtype
        self.to_static = False

    @contextlib.contextmanager
    def having(self, name: str, value: Any) -> Iterator[None]:
        before = getattr(self, name)
        setattr(self, name, value)
        try:
            yield
        finally:
            setattr(self, name, before)


class Listener(Protocol):
    def on_call(
        self, api: str, args: tuple[Any, ...], kwargs: dict[str, Any], make: Callable[[], Any]
    ) -> Any:
        """It must call `make`, and give its result."""

    def on_new_layer(self, layer: Layer) -> None: ...

    def on_own_backward(self, name: str) -> None:
        """A `PyLayer` of that name is used."""


def watch(apis: Iterable[str], scene: Scene, listener: Listener) -> None:
    """For the rest of the process."""
    wrappers: dict[int, Function] = {}  # by the id of the function that each wraps

    def wrap(api: str, wrapper: Callable[[Function], Function]) -> None:
        owner_name, _, name = api.rpartition(".")
        owner = resolve(owner_name)
        member = inspect.getattr_static(owner, name)
        if not inspect.isclass(owner):
            wrappers.setdefault(id(member), functools.wraps(member)(wrapper(member)))
        elif inspect.isfunction(member) or (inspect.ismethoddescriptor(member) and _binds(member)):
            setattr(owner, name, functools.wraps(member)(wrapper(member)))

    for api in filter(exists, _OPAQUE):
        wrap(api, functools.partial(_opaque, scene))
    for api in filter(exists, apis):
        wrap(api, functools.partial(_seen, scene, listener, api))
    for api in filter(exists, custom_ops.RUNNERS):
        wrap(api, functools.partial(_seen, scene, listener, CUSTOM_OP))
    wrap("paddle.nn.functional.conv._conv_nd", functools.partial(_seen_as_convolution, scene, listener))
    wrap("paddle.amp.amp_guard", functools.partial(_noting_amp, scene))
    wrap("paddle.nn.Layer.__init__", functools.partial(_noting_new_layer, listener))
    wrap("paddle.nn.Layer.__call__", functools.partial(_noting_layer, scene))
    wrap(
        "paddle.jit.dy2static.program_translator.StaticFunction.__call__", functools.partial(_eagerly, scene)
    )
    _note_own_backwards(listener)
    _replace_everywhere(wrappers)


def _note_own_backwards(listener: Listener) -> None:
    base = paddle.autograd.PyLayer

    def apply(kind: type, /, *args: Any, **kwargs: Any) -> Any:
        if not kind.__module__.startswith("paddle."):
            listener.on_own_backward(kind.__name__)
        return super(base, kind).apply(*args, **kwargs)

    base.apply = classmethod(apply)


def _binds(member: Any) -> bool:
    return callable(member) and not isinstance(member, (staticmethod, classmethod))


def _replace_everywhere(wrappers: dict[int, Function]) -> None:
    """Paddle's own modules import its functions by name."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "paddle":
            names = getattr(module, "__dict__", {})
            names.update({key: wrappers[id(value)] for key, value in names.items() if id(value) in wrappers})
    resolve.cache_clear()


def _opaque(scene: Scene, function: Function) -> Function:
    def opaque(*args: Any, **kwargs: Any) -> Any:
        with scene.having("is_inside", True):
            return function(*args, **kwargs)

    return opaque


def _seen(scene: Scene, listener: Listener, api: str, function: Function) -> Function:
    def seen(*args: Any, **kwargs: Any) -> Any:
        if scene.is_inside:
            return function(*args, **kwargs)
        with scene.having("is_inside", True):
            return listener.on_call(api, args, kwargs, lambda: function(*args, **kwargs))

    return seen


def _seen_as_convolution(scene: Scene, listener: Listener, function: Function) -> Function:
    """The layers pass the public functions by, and only those have a peer and keep their arguments."""

    def seen(*args: Any, **kwargs: Any) -> Any:
        given = _arguments(function, args, kwargs)
        options = {
            name: given[name] for name in ("bias", "stride", "padding", "dilation", "groups", "data_format")
        }
        if given["padding_algorithm"] in ("SAME", "VALID"):
            options["padding"] = given["padding_algorithm"]
        api = f"paddle.nn.functional.conv{given['x'].ndim - 2}d"
        as_public = _seen(scene, listener, api, lambda *_, **__: function(*args, **kwargs))
        return as_public(given["x"], given["weight"], **options)

    return seen


def _arguments(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.arguments


def _noting_amp(scene: Scene, guard: Function) -> Function:
    @contextlib.contextmanager
    def noting(*args: Any, **kwargs: Any) -> Iterator[None]:
        given = _arguments(guard, args, kwargs)
        level, dtype = given["level"].upper(), given["dtype"].lower()
        is_on = given["enable"] and level != "O0"
        with guard(*args, **kwargs), scene.having("amp", (level, dtype) if is_on else None):
            yield

    return noting


def _noting_new_layer(listener: Listener, construct: Function) -> Function:
    def noting(layer: Layer, /, *args: Any, **kwargs: Any) -> None:
        construct(layer, *args, **kwargs)
        if type(layer).__module__.startswith("paddle."):  # a user's own layer shows its lines as it runs
            listener.on_new_layer(layer)

    return noting


def _noting_layer(scene: Scene, call: Function) -> Function:
    def noting(layer: Layer, /, *args: Any, **kwargs: Any) -> Any:
        with scene.having("layers", [*scene.layers, layer]):
            return call(layer, *args, **kwargs)

    return noting


def _eagerly(scene: Scene, call: Function) -> Function:
    """A compiled function shows no calls, so its Python runs in its place."""
    built: weakref.WeakSet[Any] = weakref.WeakSet()

    def eagerly(compiled: Any, /, *args: Any, **kwargs: Any) -> Any:
        if scene.is_inside or not compiled._program_trans.enable_to_static:
            return call(compiled, *args, **kwargs)
        if compiled not in built and not scene.to_static:  # `jit.save` may rely on the program of a call
            built.add(compiled)
            with scene.having("is_inside", True), contextlib.suppress(Exception):
                compiled.get_concrete_program(*args, **kwargs)
        with scene.having("to_static", True):
            return compiled._call_dygraph_function(*args, **kwargs)

    return eagerly


def is_weight(tensor: Any) -> bool:
    return isinstance(tensor, paddle.base.framework.EagerParamBase)


def tracks_gradients() -> bool:
    return bool(paddle.is_grad_enabled())


def layer_name(layers: list[Layer]) -> str:
    """The innermost one's, by its path from the outermost that holds it."""
    kind = type(layers[-1]).__name__
    paths = (path for outer in layers for path, inner in outer.named_sublayers() if inner is layers[-1])
    path = next(paths, "")
    return f"{path} ({kind})" if path else kind


def device_of(tensor: Any) -> str:
    """Such as "cpu" or "gpu"."""
    return (
        str(tensor.place).removeprefix("Place(").removesuffix(")").partition(":")[0].removesuffix("_pinned")
    )
