"""Sparse tensors, layers, optimizers, distributions and chains of operators, read from surfaces.yaml."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from opvet.probe.calls.notation import parse_call
from opvet.probe.model.call import Call

_DATA_FILE = Path(__file__).with_name("surfaces.yaml")
_CHOICES = re.compile(r"\{(.*?)\}")


@dataclass(frozen=True)
class Surface:
    checks: tuple[str, ...]
    resizes: bool
    dtypes: tuple[str, ...]  # by default, all


@cache
def _data() -> dict[str, Any]:
    return dict(yaml.load(_DATA_FILE.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)))


def surface_of(api: str) -> Surface | None:
    for entry in _data()["surfaces"]:
        if any(fnmatchcase(api, pattern) for pattern in entry["apis"].split()):
            checks, dtypes = (tuple(entry.get(key, "").split()) for key in ("checks", "dtypes"))
            return Surface(checks, entry.get("resizes", True), dtypes)
    return None


def expanded(text: str) -> Iterator[str]:
    """The calls that a line of a table stands for. In `{a,b}`, a comma before a space parts nothing."""
    parts = _CHOICES.split(re.sub(r"\bF\.", "paddle.nn.functional.", text))
    choices = [re.split(r",(?! )", part) if n % 2 else [part] for n, part in enumerate(parts)]
    for chosen in itertools.product(*choices):
        line = "".join(chosen)
        yield line.replace("same(", f"{line.partition('(')[0]}(")


@cache
def surface_calls() -> list[Call]:
    return [parse_call(line) for text in _data()["calls"] for line in expanded(text)]


@cache
def chains() -> list[Call]:
    def lines(texts: list[str]) -> list[str]:
        return [line for text in texts for line in expanded(text)]

    return [
        parse_call(re.sub(r"\bx\b", head, tail))
        for group in _data()["chains"]
        for head, tail in itertools.product(lines(group["heads"]), lines(group["tails"]))
    ]
