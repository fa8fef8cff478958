"""Paddle's predictor, as an application uses it. The probe and the tracer both run models through here."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from paddle import inference

from opvet.target import compat


def load(config: Any, *, onednn: bool | None, passes: bool) -> Any:
    """With `onednn` None, the build's default holds."""
    if onednn is not None:
        compat.use_onednn(config, onednn)
    config.switch_ir_optim(passes)
    return inference.create_predictor(config)


def run(predictor: Any, feed: Mapping[str, Any]) -> list[Any]:
    """Saving a model drops the inputs that it never reads, so `feed` may have more than it takes."""
    for name in predictor.get_input_names():
        predictor.get_input_handle(name).copy_from_cpu(feed[name])
    predictor.run()
    return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]
