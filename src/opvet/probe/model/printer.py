"""A program as lines of Python. It mirrors worker/interpreter.py, step for step."""

from __future__ import annotations

import re
from collections.abc import Iterator

from opvet.probe.model.arrays import array_for, base_of, corner_of, is_drawn, laid_out
from opvet.probe.model.assertions import Spelling, array_literal, incoming_values, input_values
from opvet.probe.model.call import (
    SET_ITEM,
    TRAINING_STEPS,
    TensorSpec,
    is_layer,
    is_optimizer,
    short_name,
)
from opvet.probe.model.observation import Subject
from opvet.probe.model.program import Layout, Program, Stage
from opvet.probe.model.source import arguments_text, expression, filled, literal

# The names that a script has its own use for.
_RESERVED = re.compile(
    r"np|paddle|atexit|ctypes|os|re|resource|signal|subprocess|sys|tempfile|all|complex|int|len|list|open|range|zip"
    r"|self|unittest|outs?|target|feed|got|seen|filler|error|function|host|layer|optimizer|parameter|table|k|folder|config"
    r"|predictor|executor|slice|(incoming|magnitude)\d+|\w+_(base|values|grad|copy)"
)
_MOST_OUTPUTS_READ = 8
_MOST_ELEMENTS_COPIED = 1_000_000


def indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _free_names(wanted: list[str]) -> list[str]:
    names: list[str] = []
    for name in wanted:
        while name in names or _RESERVED.fullmatch(name):
            name += "_"
        names.append(name)
    return names


class Printer:
    """What both modes share: the names, and the call."""

    stages: tuple[Stage, ...]

    def __init__(self, program: Program, device: str) -> None:
        self.program, self.device, self.call = program, device, program.call
        self.synchronize = [] if device == "cpu" else ["paddle.device.synchronize()"]
        own_op = short_name(self.call.api) if self.call.is_custom else ""
        self.function, *self.names = _free_names([own_op, *(spec.name for spec in self.call.tensors)])
        cloned = self.call.cloned_inputs
        self.arguments = [f"{name}_copy" if i in cloned else name for i, name in enumerate(self.names)]
        if self.call.on_copy:
            self.arguments[0] = "target"

    def setting(self) -> list[str]:
        """What is switched on before the first step."""
        raise NotImplementedError

    def lines(self, stage: Stage, subject: Subject | None) -> list[str]:
        """One step. `subject` is what the script goes on to look at."""
        raise NotImplementedError

    def spelling(self, subject: Subject, stage: Stage) -> Spelling:
        """The value after the step `stage`."""
        raise NotImplementedError

    def output(self, k: int) -> str:
        if k in self.program.magnitudes:
            return f"magnitude{k}"
        return self._returned(k)

    def _returned(self, k: int) -> str:
        return self._at(self.program.outputs[k].path if k < len(self.program.outputs) else (k,))

    def _at(self, path: tuple[int, ...] | None) -> str:
        return self.arguments[0] if path is None else "out" + "".join(f"[{index}]" for index in path)

    def _cloning(self) -> list[str]:
        return [f"{self.arguments[i]} = {self.names[i]}.clone()" for i in self.call.cloned_inputs]

    def _forward(self, statement: str) -> Iterator[str]:
        if self.call.reseed:
            yield f"paddle.seed({self.call.seed})"
        yield from self._cloning()
        if amp := self.program.amp:
            options = f'level="{amp.level}", dtype="{amp.dtype}"' + (
                "" if amp.promote else ", use_promote=False"
            )
            yield f"with paddle.amp.auto_cast({options}):"
        yield f"    {statement}" if amp else statement
        for k in self.program.magnitudes if self.program.outputs else ():
            yield f"magnitude{k} = {self._returned(k)}.abs()  # its sign or phase is arbitrary"

    def _expression(self) -> str:
        return expression(self.call, self.arguments, lambda api: self.function or api)


class EagerPrinter(Printer):
    stages = ("inputs", "forward", "results", "backward", "gradients")

    def setting(self) -> list[str]:
        return [f"paddle.set_flags({dict(self.program.flags)})"] if self.program.flags else []

    def lines(self, stage: Stage, subject: Subject | None) -> list[str]:
        if stage == "inputs":
            return [line for i, spec in enumerate(self.call.tensors) for line in self._input(i, spec)]
        if stage in ("results", "gradients"):
            return [] if subject else self._reading(stage)
        steps = list(self._calling() if stage == "forward" else self._backward())
        return steps + self.synchronize

    def _input(self, i: int, spec: TensorSpec) -> Iterator[str]:
        name, wants = self.names[i], self.program.wants_gradient(i)
        values, layout = input_values(spec, self.call.seed), dict(self.program.views).get(i)
        if self.program.shapes:
            yield from self._planted(name, spec, self.program.shapes[i])
        elif layout:
            if is_drawn(spec):
                yield f"{name}_values = {values}"
                values = _base_source(f"{name}_values", layout)
            else:
                values = array_literal(base_of(array_for(spec, self.call.seed), layout))
            yield f'{name}_base = paddle.to_tensor({values}, "{spec.dtype}")'
            view = _view_source(f"{name}_base", layout, len(spec.shape))
            yield f"{name} = {view}.detach()" if wants else f"{name} = {view}"
        elif spec.strides is not None:
            memory = f"{name}_values"
            if is_drawn(spec):
                yield f"{memory} = np.zeros({spec.extent})"
                yield f"{memory}[np.tensordot({list(spec.strides)}, np.indices({spec.shape}), 1)] = {values}"
            else:
                memory = array_literal(laid_out(array_for(spec, self.call.seed), spec.strides))
            view = f"as_strided({list(spec.shape)}, {list(spec.strides)})" + (".detach()" if wants else "")
            yield f'{name} = paddle.to_tensor({memory}, "{spec.dtype}").{view}'
        else:
            option = ", stop_gradient=False" if wants else ""
            yield f'{name} = paddle.to_tensor({values}, "{spec.dtype}"{option})'
            return
        if wants:
            yield f"{name}.stop_gradient = False"

    def _planted(self, name: str, spec: TensorSpec, shape: tuple[int, ...]) -> Iterator[str]:
        small = array_for(spec, self.call.seed)
        corner = corner_of(small, shape)
        yield f'{name}_values = np.zeros({shape}, "{spec.dtype}")  # untouched pages cost no memory'
        index = ", ".join(f"{part.start}:" for part in corner) or "..."
        yield f"{name}_values[{index}] = {array_literal(small[corner])}"
        tensor = (
            f"paddle.base.core.eager.Tensor(value={name}_values, place=paddle.CPUPlace(), zero_copy=True)"
        )
        yield f"{name} = {tensor}" + ("" if self.device == "cpu" else f".to({self.device!r})")

    def _calling(self) -> Iterator[str]:
        if self.program.to_static:
            names = ", ".join(self.arguments)
            yield from self._cloning()
            yield f"def function({names}):"
            if self.program.returns:
                yield f"    return {self._expression()}"
            else:
                yield from indented([self._expression(), f"return {self.arguments[0]}"])
            yield f"out = paddle.jit.to_static(function, full_graph=True)({names})"
            return
        if is_layer(self.call.api):
            yield from self._through_layer()
        elif is_optimizer(self.call.api):
            yield from self._training()
        else:
            discarded = self.call.api == SET_ITEM or self.program.yields_target
            yield from self._forward(self._expression() if discarded else f"out = {self._expression()}")
        if derivative := self.program.derivative:
            squares = ", ".join(f"({each} * {each}).sum()" for each in map(self._at, derivative.paths))
            inputs = ", ".join(self.names[i] for i in derivative.inputs)
            yield f"out = paddle.grad([{squares}], [{inputs}], create_graph=True)"

    def _through_layer(self) -> Iterator[str]:
        args, options = filled(self.call, self.arguments)
        dtype = self.call.tensors[self.call.data_inputs[0]].dtype
        making = f"layer = {self.call.api}({arguments_text((), options)})"
        if dtype == "float32":
            yield making
        else:
            yield from (f'paddle.set_default_dtype("{dtype}")', making, 'paddle.set_default_dtype("float32")')
        yield "for k, parameter in enumerate(layer.parameters()):"
        values = "np.cos(k + np.arange(np.prod(parameter.shape))).reshape(parameter.shape) ** 2 - 0.3"
        yield f'    parameter.set_value(({values}).astype("{dtype}"))'
        dense = ".to_dense()" if self.call.densified else ""
        yield from self._forward(f"out = layer({arguments_text(args, {})}){dense}")

    def _training(self) -> Iterator[str]:
        (table, rows), options = filled(self.call, self.arguments)
        lookup = (
            f"paddle.nn.functional.embedding({rows}, table, sparse={literal(options.pop('sparse', False))})"
        )
        yield f"table = paddle.create_parameter({table}.shape, {table}.dtype)"
        yield f"table.set_value({table})"
        yield f"optimizer = {self.call.api}(parameters=[table], {arguments_text((), options)})"
        yield f"for _ in range({TRAINING_STEPS}):"
        yield from indented(
            [f"{lookup}.square().sum().backward()", "optimizer.step()", "optimizer.clear_grad()"]
        )
        yield "out = table.detach()"

    def _reading(self, stage: Stage) -> list[str]:
        if stage == "gradients":
            inputs = ", ".join(self.names[i] for i in self.program.wrt)
            return [f"[tensor.grad.numpy().copy() for tensor in [{inputs}] if tensor.grad is not None]"]
        tensors = [self.output(k) for k, output in enumerate(self.program.outputs) if output.is_tensor]
        return [f"{tensor}.numpy().copy()" for tensor in tensors[:_MOST_OUTPUTS_READ]]

    def _backward(self) -> Iterator[str]:
        backward, used = self.program.backward, self.program.starts_from(self.program.outputs)
        incoming = []
        for k in used:
            output = self.program.outputs[k]
            if backward.layout:
                base = f"paddle.to_tensor({_base_source('gradient.numpy()', backward.layout)})"
                view = _view_source(base, backward.layout, len(output.shape))
                yield f"{self.output(k)}.register_hook(lambda gradient: {view})"
            if 0 in output.shape or backward.starts_from_zeros(k):
                incoming.append(f'paddle.zeros({list(output.shape)}, "{output.dtype}")')
            else:
                values = incoming_values(output.shape, output.dtype, backward.varied)
                incoming.append(f'paddle.to_tensor({values}, "{output.dtype}")')
        given = backward.gives_gradients
        if len(used) == 1:
            yield f"{self.output(used[0])}.backward({incoming[0] if given else ''})"
        elif used:
            outputs = ", ".join(map(self.output, used))
            yield f"paddle.autograd.backward([{outputs}]" + (f", [{', '.join(incoming)}])" if given else ")")

    def spelling(self, subject: Subject, stage: Stage) -> Spelling:
        k, outputs = subject.index, self.program.outputs
        if subject.kind == "result":
            name, dtype = self.output(k), outputs[k].dtype if k < len(outputs) else ""
            if k < len(outputs) and not outputs[k].is_tensor:
                return Spelling(f"np.array({name})", f"np.array({name})", is_tensor=False)
        else:
            name = self.names[k] + {"gradient": ".grad", "base": "_base", "input": ""}[subject.kind]
            dtype = self.call.tensors[k].dtype
        if self.program.shapes and (subject.kind != "result" or outputs[k].size > _MOST_ELEMENTS_COPIED):
            return Spelling(
                name, _mapped(name if self.device == "cpu" else f"(host := {name}.cpu())", name, dtype)
            )
        return Spelling(
            name, f'{name}.astype("float32").numpy()' if dtype == "bfloat16" else f"{name}.numpy()"
        )


def _mapped(host_tensor: str, name: str, dtype: str) -> str:
    """A huge tensor as an array, with no copy."""
    first = f'np.frombuffer((ctypes.c_char * 16).from_address({host_tensor}.data_ptr()), "{dtype}")'
    strides = f"np.multiply({name}.get_strides(), {name}.element_size())"
    return f"np.lib.stride_tricks.as_strided({first}, {name}.shape, {strides})"


def _base_source(values: str, layout: Layout) -> str:
    if layout == "transposed":
        return f"{values}.T.copy()"
    if layout == "stepped":
        return f"np.stack([{values}, {values} != 1], -1)"
    return f"np.stack([{values} != 1, {values}])"


def _view_source(base: str, layout: Layout, rank: int) -> str:
    if layout == "transposed":
        return f"{base}.transpose({list(range(rank))[::-1]})"
    return f"{base}[..., 0]" if layout == "stepped" else f"{base}[1]"
