"""Run a program on the Paddle under test. model/printer.py writes the same steps as Python."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opvet.probe.model.arrays import (
    Array,
    arrays_for,
    base_of,
    incoming_gradient,
    laid_out,
    planted,
)
from opvet.probe.model.call import (
    FLOATING_DTYPES,
    SET_ITEM,
    STATIC_SET_ITEM,
    is_layer,
)
from opvet.probe.model.observation import CompiledUse, Observation, StageError, Subject, Value
from opvet.probe.model.program import Layout, Output, Program, Stage
from opvet.probe.worker.invocation import invoke
from opvet.reference.precision import round_to_dtype
from opvet.target import compat, custom_ops, eager, memory, static
from opvet.target.messages import SPARSE_MARK, DeviceFault, error_summary, is_device_error
from opvet.target.sparse import sparse_kernels

_NOTHING = contextlib.nullcontext()


class Execution:
    """One run of a program. `on_stage` hears of each step before it starts."""

    def __init__(
        self,
        program: Program,
        on_stage: Callable[[Stage, Observation], None],
        *,
        on_device: bool,
        arrays: Sequence[Array] | None = None,
        reads_inputs: bool = False,
        footprint: memory.Footprint | None = None,
        on_error: Callable[[Exception], None] | None = None,
    ) -> None:
        self._program, self._call = program, program.call
        self._on_stage, self._on_error, self._on_device = on_stage, on_error, on_device
        self._arrays = arrays_for(program.call) if arrays is None else arrays
        self._reads_inputs, self._footprint = reads_inputs, footprint
        self._stage: Stage = "inputs"
        self._seen = Observation()

    def observe(self) -> Observation:
        for _ in range(self._program.rounds):
            self._run_once()
            self._synchronize()
        return self._seen

    def _run_once(self) -> None:
        run = self._run_statically if self._program.static else self._run_eagerly
        try:
            with eager.flags_set(dict(self._program.flags)) if self._program.flags else _NOTHING:
                run()
        except Exception as error:
            if is_device_error(error):
                raise DeviceFault(error_summary(error)) from error
            eager.track_gradients()
            self._seen.error = StageError(self._stage, error_summary(error), str(error))
            if self._on_error:
                self._on_error(error)

    def _enter(self, stage: Stage) -> None:
        self._synchronize()
        self._stage = stage
        self._on_stage(stage, self._seen)

    def _synchronize(self) -> None:
        """A device runs ahead, and damage to memory lies unseen. Either would be blamed on a later step."""
        memory.check_canaries()
        if self._on_device:
            try:
                eager.synchronize()
            except Exception as error:
                raise DeviceFault(error_summary(error)) from error

    def _forward(self, inputs: list[Any]) -> dict[Any, Any]:
        """The outputs, by path."""
        by_path = self._results_of_call(inputs)
        if (derivative := self._program.derivative) is None:
            return by_path
        outputs = [by_path[path] for path in derivative.paths]
        return eager.flattened(eager.gradients_of_squares(outputs, [inputs[i] for i in derivative.inputs]))

    def _watched_forward(self, inputs: list[Any]) -> dict[Any, Any]:
        def places(tensors: list[Any]) -> tuple[int, ...]:
            return tuple(i for i, own in enumerate(inputs) if any(own is tensor for tensor in tensors))

        with custom_ops.launches() as launches:
            by_path = self._forward(inputs)
        if launches:
            self._seen.compiled = CompiledUse(
                places([tensor for launch in launches for tensor in launch.overwritten]),
                places([tensor for launch in launches for tensor in launch.optional]),
            )
        return by_path

    def _results_of_call(self, inputs: list[Any]) -> dict[Any, Any]:
        program, call = self._program, self._call
        if program.static and call.api == SET_ITEM:
            call = replace(call, api=STATIC_SET_ITEM)
        if call.reseed:
            eager.seed(call.seed)
        if (program.static or program.to_static) and any(t.overwritten and not t.shape for t in call.tensors):
            raise TypeError("Paddle takes a 0-D target of a custom op for a missing one, and would abort")
        cloned = call.cloned_inputs
        inputs = [tensor.clone() if i in cloned else tensor for i, tensor in enumerate(inputs)]
        if program.to_static:

            def function(*tensors: Any) -> Any:
                result = invoke(call, tensors)
                return result if program.returns else tensors[0]

            return eager.flattened(eager.under_to_static(function, inputs))
        amp = program.amp
        with eager.auto_cast(amp.level, amp.dtype, amp.promote) if amp else _NOTHING:
            result = invoke(call, inputs)
        if result is None or program.yields_target:
            return {None: inputs[0]}
        by_path = eager.flattened(result)
        if is_layer(call.api):  # a cell returns its state twice, and backward takes each tensor once
            return dict({id(item): (path, item) for path, item in by_path.items()}.values())
        return by_path

    def _outputs(self, by_path: dict[Any, Any]) -> list[Any]:
        magnitudes = self._program.magnitudes
        outputs = [item.abs() if k in magnitudes else item for k, item in enumerate(by_path.values())]
        self._seen.outputs = tuple(map(_output_of, by_path, outputs))
        return outputs

    def _run_eagerly(self) -> None:
        program, values = self._program, self._seen.values
        bases: dict[int, Any] = {}
        inputs = [self._input(i, bases) for i in range(len(self._arrays))]
        with memory.measured(self._footprint) if self._footprint else _NOTHING:
            self._enter("forward")
            eager.forget_launched_kernels()
            by_path = self._watched_forward(inputs) if self._call.is_custom else self._forward(inputs)
            self._seen.kernels = self._launched()
            outputs = self._outputs(by_path)
            self._enter("results")
            values.update({Subject("result", k): self._read(output) for k, output in enumerate(outputs)})
            if self._reads_inputs or program.shapes:
                values.update({Subject("input", i): self._read(tensor) for i, tensor in enumerate(inputs)})
                values.update({Subject("base", i): self._read(base) for i, base in bases.items()})
            if program.wrt and (used := program.starts_from(self._seen.outputs)):
                self._enter("backward")
                self._backward({k: outputs[k] for k in used})
                if self._call.is_sparse:
                    _log_sparse(f"{kernel}_grad" for kernel in self._seen.kernels)
                self._enter("gradients")
                found = {i: inputs[i].grad for i in program.wrt}
                values.update(
                    {
                        Subject("gradient", i): self._read_gradient(i, g)
                        for i, g in found.items()
                        if g is not None
                    }
                )

    def _launched(self) -> tuple[str, ...]:
        call, ops = self._call, eager.launched_kernels()
        if not call.is_sparse:
            return ops
        own = [op for op in ops if not (call.densified and op == "to_dense")]
        kernels = sparse_kernels(own, call.storages, compat.kernel_names())
        _log_sparse([*kernels, *(["sparse_coo_tensor"] if "coo" in call.storages else [])])
        return kernels

    def _input(self, i: int, bases: dict[int, Any]) -> Any:
        program, array, spec = self._program, self._arrays[i], self._call.tensors[i]
        dtype, wants = spec.dtype, program.wants_gradient(i)
        if program.shapes:
            array = planted(array, program.shapes[i])
            if self._footprint and array.size:
                array.max()  # maps its pages now: at full size that takes a few huge pages, and no time
            return eager.borrowing(array, wants)
        layout = dict(program.views).get(i)
        if layout is None and spec.strides is not None:
            flat = eager.tensor_of(eager.stored(laid_out(array, spec.strides), dtype))
            view = flat.as_strided(spec.shape, spec.strides)
            return eager.leaf(view) if wants else view
        if layout is None:
            return eager.tensor_of(eager.stored(array, dtype), wants)
        bases[i] = eager.tensor_of(eager.stored(base_of(array, layout), dtype))
        view = eager.view_into(bases[i], layout)
        if tuple(view.shape) != array.shape or (array.size and not eager.shares_memory(view, bases[i])):
            raise ValueError("this is a copy, not a view")
        return eager.leaf(view) if wants else view

    def _backward(self, outputs: dict[int, Any]) -> None:
        backward = self._program.backward
        incoming = []
        for k, tensor in outputs.items():
            output = self._seen.outputs[k]
            if layout := backward.layout:  # backward() would copy a view; a hook hands it on as it is
                tensor.register_hook(lambda gradient, layout=layout: _as_view(gradient, layout))
            if backward.gives_gradients:
                values = incoming_gradient(output.shape, output.dtype, backward.varied)
                is_padding = backward.starts_from_zeros(k)
                incoming.append(eager.gradient_for(tensor, np.zeros_like(values) if is_padding else values))
        eager.backward(list(outputs.values()), incoming or None)

    def _read_gradient(self, i: int, gradient: Any) -> Value:
        if gradient.is_dense():
            return self._read(gradient)
        return Value(self._call.tensors[i].shape, eager.dtype_name(gradient.dtype))  # selected rows

    def _read(self, item: Any) -> Value:
        if not eager.is_tensor(item):
            array = np.asarray(item)
            return Value(array.shape, array.dtype.name, array)
        shape, dtype = tuple(item.shape), eager.dtype_name(item.dtype)
        if not item.is_dense() or min(shape, default=0) < 0:
            return Value(shape, dtype)
        if 0 in shape:
            return Value(shape, dtype, np.zeros(shape, "float32" if dtype == "bfloat16" else dtype))
        if not eager.is_allocated(item):
            return Value(shape, dtype, allocated=False)
        is_mapped = self._program.huge and dtype != "bfloat16"
        return Value(shape, dtype, eager.mapped(item) if is_mapped else eager.values_of(item))

    def _run_statically(self) -> None:
        program, seen = self._program, self._seen
        assert program.static is not None
        # Some APIs fill a constant of their input's shape. Capped, they fail at once and not after gigabytes.
        capped = memory.address_space_capped() if program.shapes else _NOTHING
        with capped, static.graph(primitives=bool(program.static.decomposed)) as graph:
            inputs = [
                graph.weight(array, spec.dtype)
                if program.is_weight(i)
                else graph.input(array, program.static_shape(i), spec.dtype, i in program.wrt)
                for i, (array, spec) in enumerate(zip(self._arrays, self._call.tensors))
            ]
            self._enter("forward")
            outputs = self._outputs(self._forward(inputs))
            if not all(output.is_tensor for output in seen.outputs):
                raise TypeError("its result is no value of the program")
            seen.forward_ops = graph.ops()
            if program.static.decomposed == "all":
                outputs = graph.decompose(outputs)
                seen.was_decomposed = graph.ops() != seen.forward_ops
            variables = {Subject("result", k): output for k, output in enumerate(outputs)}
            if program.wrt:
                self._enter("backward")
                variables.update(self._static_gradients(graph, inputs, outputs))
            seen.ops = graph.ops()
            if not program.static.runs:
                seen.values = {
                    s: Value(tuple(v.shape), eager.dtype_name(v.dtype)) for s, v in variables.items()
                }
                return
            self._enter("run")
            fetched, deployment = list(variables.values()), program.deployment
            if deployment:
                arrays = graph.predict(fetched, onednn=deployment.onednn, passes=deployment.passes)
            else:
                arrays = graph.run(fetched)
            for subject, array in zip(variables, arrays):
                seen.values[subject] = Value(array.shape, eager.dtype_name(array.dtype), eager.widened(array))

    def _static_gradients(
        self, graph: static.Graph, inputs: list[Any], outputs: list[Any]
    ) -> dict[Subject, Any]:
        program = self._program
        used = [k for k in program.starts_from(program.outputs) if not outputs[k].stop_gradient]
        incoming = []
        for k in used:
            like = program.outputs[k]
            values = round_to_dtype(
                incoming_gradient(like.shape, like.dtype, program.backward.varied), like.dtype
            )
            incoming.append(graph.input(values, outputs[k].shape, like.dtype))
        wanting = [inputs[i] for i in program.wrt]
        found = graph.gradients([outputs[k] for k in used], wanting, incoming) if used else []
        return {Subject("gradient", i): value for i, value in zip(program.wrt, found) if value is not None}


def _log_sparse(kernels: Iterable[str]) -> None:
    os.write(2, "".join(f"{SPARSE_MARK}{kernel}\n" for kernel in kernels).encode())


def _output_of(path: tuple[int, ...] | None, item: Any) -> Output:
    if hasattr(item, "stop_gradient"):
        dtype = eager.dtype_name(item.dtype)
        return Output(tuple(item.shape), dtype, path, dtype in FLOATING_DTYPES and not item.stop_gradient)
    array = np.asarray(item)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"its result is a {type(item).__name__}, and no tensor or number")
    return Output(array.shape, array.dtype.name, path, is_tensor=False)


def _as_view(gradient: Any, layout: Layout) -> Any:
    return eager.view_into(eager.tensor_of(base_of(gradient.numpy(), layout)), layout)
