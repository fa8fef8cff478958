"""Run a program in PyTorch, as worker/interpreter.py runs it in Paddle."""

from __future__ import annotations

import contextlib
import warnings
from typing import Any

import numpy as np
import torch

from opvet.probe.model.arrays import Array, arrays_for, incoming_gradient, layer_weights
from opvet.probe.model.call import TRAINING_STEPS, Call, DType, Inner, is_layer, is_optimizer, map_leaves
from opvet.probe.model.peer import ApiSignature, PeerQuestion, PeerReply
from opvet.probe.model.program import Program
from opvet.reference.pytorch import functions, objects

warnings.simplefilter("ignore")


def reply_to(question: PeerQuestion) -> PeerReply:
    program, call = question.program, question.program.call
    try:
        inputs = [torch.tensor(a, requires_grad=i in program.wrt) for i, a in enumerate(arrays_for(call))]
        given = [inputs[0].clone(), *inputs[1:]] if call.on_copy else inputs
        result = _invoke(call, given, question.signature)
        outputs = _flattened(given[0] if result is None else result)
        outputs = [out.abs() if k in program.magnitudes else out for k, out in enumerate(outputs)]
        results = tuple(map(_array_of, outputs))
    except Exception as error:
        return PeerReply(error=f"{type(error).__name__}: {str(error)[:200]}")
    with contextlib.suppress(Exception):  # its results still stand
        return PeerReply(results, _gradients(program, inputs, outputs))
    return PeerReply(results)


def _invoke(call: Call, tensors: list[Any], signature: ApiSignature) -> Any:
    args, kwargs = call.fill(tensors)
    args = map_leaves(args, _live, _distribution)
    kwargs = {name: map_leaves(value, _live, _distribution) for name, value in kwargs.items()}
    if is_layer(call.api):
        return objects.through_layer(call.api, args, {**signature.defaults, **kwargs}, layer_weights)
    if is_optimizer(call.api):
        return objects.trained(call.api, args[0], args[1], TRAINING_STEPS, {**signature.defaults, **kwargs})
    if call.inner_calls:
        return objects.of_distribution(call.api.rpartition(".")[2], *args, *kwargs.values())
    return functions.call(call.api, args, kwargs, signature.parameters, signature.defaults)


def _live(value: Any) -> Any:
    return getattr(torch, value.name) if isinstance(value, DType) else value


def _distribution(inner: Inner) -> Any:
    return objects.distribution(inner.api, *inner.args)


def _flattened(result: Any) -> list[Any]:
    if isinstance(result, (list, tuple)):
        return [output for item in result if item is not None for output in _flattened(item)]
    return [torch.as_tensor(result)]


def _array_of(tensor: Any) -> Array:
    return np.array(tensor.detach().resolve_conj().resolve_neg().numpy())


def _gradients(program: Program, inputs: list[Any], outputs: list[Any]) -> tuple[tuple[int, Array], ...]:
    if not program.wrt:
        return ()
    used = program.starts_from(program.outputs)
    incoming = [
        torch.tensor(incoming_gradient(like.shape, like.dtype, program.backward.varied)).to(outputs[k].dtype)
        for k in used
        for like in [program.outputs[k]]
    ]
    wanting = [inputs[i] for i in program.wrt]
    found = torch.autograd.grad([outputs[k] for k in used], wanting, incoming, allow_unused=True)
    return tuple((i, _array_of(gradient)) for i, gradient in zip(program.wrt, found) if gradient is not None)
