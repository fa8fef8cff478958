"""Paddle's layers, optimizers and distributions as PyTorch's."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from opvet.reference.pytorch.functions import NoCounterpart

_OPTIMIZERS = {"Momentum": "SGD", "RMSProp": "RMSprop"}
_OPTIMIZER_KEYWORDS = {"learning_rate": "lr", "epsilon": "eps", "use_nesterov": "nesterov"}
# They choose between kernels, and must not change the steps.
_WITHOUT_EFFECT = ("sparse", "lazy_mode", "multi_precision", "use_multi_tensor", "use_lowprecision_moment")


def _class_in(module: Any, name: str) -> Any:
    if not hasattr(module, name):
        raise NoCounterpart(name)
    return getattr(module, name)


def through_layer(
    api: str, args: Sequence[Any], options: Mapping[str, Any], weights: Callable[[int, Sequence[int]], Any]
) -> Any:
    """The recurrent layers, whose parameters come in the same order in both."""
    name = api.rpartition(".")[2].removeprefix("Simple")
    if not name.startswith(("RNN", "LSTM", "GRU")) or options.get("proj_size"):
        raise NoCounterpart(name)
    keywords = {"nonlinearity": options["activation"]} if name.startswith("RNN") else {}
    if not name.endswith("Cell"):
        keywords["num_layers"] = options["num_layers"]
        keywords["bidirectional"] = options["direction"] != "forward"
        keywords["batch_first"] = not options["time_major"]
    x, state, lengths = args[0], *(*args[1:], None, None)[:2]
    layer = _class_in(torch.nn, name)(options["input_size"], options["hidden_size"], **keywords).to(x.dtype)
    with torch.no_grad():
        for k, parameter in enumerate(layer.parameters()):
            parameter.copy_(torch.tensor(weights(k, parameter.shape)))
    if name.endswith("Cell"):
        return layer(x, state)
    if lengths is None:
        return layer(x, state)
    rnn, batch_first = torch.nn.utils.rnn, keywords["batch_first"]
    packed, state = layer(rnn.pack_padded_sequence(x, lengths, batch_first, enforce_sorted=False), state)
    return rnn.pad_packed_sequence(packed, batch_first, total_length=x.shape[int(batch_first)])[0], state


def trained(api: str, start: Any, rows: Any, steps: int, options: Mapping[str, Any]) -> Any:
    name = api.rpartition(".")[2]
    make = _class_in(torch.optim, _OPTIMIZERS.get(name, name))
    keywords = {
        _OPTIMIZER_KEYWORDS.get(key, key): value
        for key, value in options.items()
        if value is not None and key not in _WITHOUT_EFFECT
    }
    if "beta1" in keywords:
        keywords["betas"] = keywords.pop("beta1"), keywords.pop("beta2")
    if name == "RMSProp":
        keywords["alpha"] = keywords.pop("rho")
    if name in ("RMSProp", "Adamax") and keywords["eps"] > 1e-6:
        raise NoCounterpart("Paddle adds epsilon at another place")
    if keywords.get("rescale_grad") == 1:
        del keywords["rescale_grad"]
    if unknown := keywords.keys() - inspect.signature(make).parameters.keys():
        raise NoCounterpart(", ".join(unknown))
    table = torch.nn.Parameter(start.detach().clone())
    optimizer = make([table], **keywords)
    for _ in range(steps):
        table[rows].square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    return table.detach()


def distribution(api: str, *parameters: Any) -> Any:
    return _class_in(torch.distributions, api.rpartition(".")[2])(*parameters)


def of_distribution(method: str, receiver: Any, *args: Any) -> Any:
    if method == "kl_divergence":
        return torch.distributions.kl_divergence(receiver, *args)
    if method in ("prob", "probs", "pmf"):
        return receiver.log_prob(*args).exp()
    member = getattr(receiver, "log_prob" if method == "log_pmf" else method)
    return member(*args) if callable(member) else member
