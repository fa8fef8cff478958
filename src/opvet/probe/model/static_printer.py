"""A static program, or a saved model in the predictor, as lines of Python."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from opvet.probe.model.assertions import Spelling, incoming_values, input_values
from opvet.probe.model.call import (
    SET_ITEM,
    STATIC_SET_ITEM,
)
from opvet.probe.model.observation import Subject
from opvet.probe.model.printer import Printer, indented
from opvet.probe.model.program import Deployment, Program, Stage
from opvet.probe.model.source import expression


class StaticPrinter(Printer):
    stages = ("inputs", "forward", "backward", "run")

    def __init__(self, program: Program, device: str) -> None:
        super().__init__(program, device)
        assert program.static is not None
        self.static = program.static

    def setting(self) -> list[str]:
        lines = ["paddle.enable_static()"]
        if self.static.decomposed:
            lines.append("paddle.base.core._set_prim_all_enabled(True)")
        if self.static.decomposed and self.static.dynamic:
            lines.append('paddle.set_flags({"FLAGS_prim_enable_dynamic": True})')
        return lines

    def lines(self, stage: Stage, subject: Subject | None) -> list[str]:
        if stage == "run":
            return list(self._running(subject))
        return list({"inputs": self._inputs, "forward": self._calling, "backward": self._backward}[stage]())

    def output(self, k: int) -> str:
        return f"outs[{k}]" if self.static.decomposed == "all" else super().output(k)

    def _inputs(self) -> Iterator[str]:
        for i, (name, spec) in enumerate(zip(self.names, self.call.tensors)):
            if self.program.is_weight(i):
                values = _stored(input_values(spec, self.call.seed), spec.dtype)
                start = f"default_initializer=paddle.nn.initializer.Assign({values})"
                yield f'{name} = paddle.create_parameter({list(spec.shape)}, "{spec.dtype}", {start})'
                continue
            yield f'{name} = paddle.static.data("{name}", {self.program.static_shape(i)}, "{spec.dtype}")'
            if i in self.program.wrt:
                yield f"{name}.stop_gradient = False"

    def _calling(self) -> Iterator[str]:
        if self.call.api == SET_ITEM:
            call = expression(replace(self.call, api=STATIC_SET_ITEM), self.arguments, str)
        else:
            call = self._expression()
        yield from self._forward(f"out = {call}")
        if self.static.decomposed == "all":
            outputs = ", ".join(Printer.output(self, k) for k in range(len(self.program.outputs)))
            yield f"outs = paddle.decomposition.decompose(paddle.static.default_main_program(), [{outputs}])"

    def _returned(self, k: int) -> str:
        return "out" if self.call.api == SET_ITEM else super()._returned(k)

    def _backward(self) -> Iterator[str]:
        if not (used := self.program.starts_from(self.program.outputs)):
            return
        for k in used:
            dtype = self.program.outputs[k].dtype
            data = f'paddle.static.data("incoming{k}", {self.output(k)}.shape, "{dtype}")'
            yield f"incoming{k} = {data}" + (f".astype({self.output(k)}.dtype)" if self.program.amp else "")
        gradients = ", ".join(f"{self.names[i]}_grad" for i in self.program.wrt)
        lists = [
            map(self.output, used),
            (self.names[i] for i in self.program.wrt),
            (f"incoming{k}" for k in used),
        ]
        arguments = ", ".join(f"[{', '.join(names)}]" for names in lists)
        yield f"[{gradients}] = paddle.autograd.ir_backward.grad({arguments}, allow_unused=True)"

    def _running(self, subject: Subject | None) -> Iterator[str]:
        feed = {
            name: _stored(input_values(spec, self.call.seed), spec.dtype)
            for i, (name, spec) in enumerate(zip(self.names, self.call.tensors))
            if not self.program.is_weight(i)
        }
        for k in self.program.starts_from(self.program.outputs) if self.program.wrt else ():
            output = self.program.outputs[k]
            values = incoming_values(output.shape, output.dtype, self.program.backward.varied)
            feed[f"incoming{k}"] = _stored(values, output.dtype)
        entries = [f'"{name}": {values}' for name, values in feed.items()]
        yield from (
            ["feed = {", *indented([f"{entry}," for entry in entries]), "}"]
            if len(feed) > 2
            else [f"feed = {{{', '.join(entries)}}}"]
        )
        if deployment := self.program.deployment:
            yield from self._predicting(deployment, list(feed), subject.index if subject else 0)
            return
        fetched = self._variable(subject or Subject("result"))
        yield f"[got] = paddle.static.Executor().run(feed=feed, fetch_list=[{fetched}])"

    def _predicting(self, deployment: Deployment, fed: list[str], k: int) -> Iterator[str]:
        outputs = ", ".join(map(self.output, range(max(1, len(self.program.outputs)))))
        ends = f"[{', '.join(fed)}], [{outputs}]"
        weights = 'folder + "/model.pdiparams"' if len(fed) < len(self.names) else '""'
        yield "executor = paddle.static.Executor()"
        yield "executor.run(paddle.static.default_startup_program())"
        yield "with tempfile.TemporaryDirectory() as folder:"
        yield from indented(
            [
                f'paddle.static.save_inference_model(folder + "/model", {ends}, executor)',
                f'config = paddle.inference.Config(folder + "/model.json", {weights})',
                f"config.{'enable' if deployment.onednn else 'disable'}_mkldnn()",
                f"config.switch_ir_optim({deployment.passes})",
                "predictor = paddle.inference.create_predictor(config)",
            ]
        )
        yield "for k in predictor.get_input_names():"
        yield "    predictor.get_input_handle(k).copy_from_cpu(feed[k])"
        yield "predictor.run()"
        yield f"got = predictor.get_output_handle(predictor.get_output_names()[{k}]).copy_to_cpu()"

    def _variable(self, subject: Subject) -> str:
        return self.output(subject.index) if subject.kind == "result" else f"{self.names[subject.index]}_grad"

    def spelling(self, subject: Subject, stage: Stage) -> Spelling:
        if stage != "run":
            return Spelling(self._variable(subject), "")
        widened = '((got.astype("uint32") << 16).view("float32") if got.dtype == "uint16" else got)'
        in_bfloat16 = self.program.amp is not None and self.program.amp.dtype == "bfloat16"
        return Spelling("got", widened if in_bfloat16 else "got", is_tensor=False)


def _stored(values: str, dtype: str) -> str:
    if dtype == "bfloat16":
        return f'np.array(np.array({values}, "float32").view("uint32") >> 16, "uint16")'
    is_one_call = values.startswith("np.") and values.endswith(")")
    return f'{values}.astype("{dtype}")' if is_one_call else f'np.array({values}, "{dtype}")'
