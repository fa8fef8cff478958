"""What is special about an API, read from apis.yaml."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from opvet.probe.notation import parse_call
from opvet.probe.worker.case import Call, Case, Operator

DATA_FILE = Path(__file__).with_name("apis.yaml")


@cache
def _data() -> dict[str, Any]:
    return dict(yaml.load(DATA_FILE.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)))


def short_name(api: str) -> str:
    return api.rpartition(".")[2].rpartition(":")[2]


def family(api: str) -> str:
    """The name that a function, its method and its in-place twin share."""
    name = short_name(api)
    return name if name.endswith("__") else name.removesuffix("_")


def _matches(api: str, patterns: str | Iterable[str]) -> bool:
    """A pattern with a dot is for the full name; any other is for the short name or the family."""
    if not api.startswith("paddle."):
        return False
    for pattern in patterns.split() if isinstance(patterns, str) else patterns:
        names = [api] if "." in pattern else [short_name(api), family(api)]
        if any(fnmatchcase(name, pattern) for name in names):
            return True
    return False


def extra_apis() -> list[str]:
    return str(_data()["properties"]).split()


def replayable_modules() -> list[str]:
    return str(_data()["replayable_modules"]).split()


def takes_no_tensor(api: str) -> bool:
    return _matches(api, _data()["takes_no_tensor"])


@cache
def why_not_probed(api: str) -> str:
    return next((reason for reason, apis in _data()["not_probed"].items() if _matches(api, apis)), "")


def blank_operator(api: str, twin: str) -> Operator:
    """What is known of an API before any call of it has run."""
    in_place = short_name(api) != family(api) or _matches(api, _data()["in_place"])
    return Operator(
        api,
        twin=twin if in_place else "",
        in_place=in_place,
        is_wrapper=bool(twin and in_place) or (api.endswith("__") and short_name(api) in _data()["borrows"]),
        shape_follows_values=_matches(api, _data()["shape_follows_values"]),
        numpy=_numpy_name(api),
    )


def borrows_from(api: str) -> list[str]:
    """The APIs, if this build has them, whose examples suit `api` too."""
    home, _, name = api.rpartition(".")
    lender = _data()["borrows"].get(name) or _data()["borrows"].get(family(api))
    homes = [home, "paddle", "paddle.linalg", "paddle.signal"] if home == "paddle.Tensor" else [home]
    if home in ("paddle.linalg", "paddle.nn.functional") and _matches(api, _data()["same_as_top_level"]):
        homes.append("paddle")
    relatives = [f"{place}.{family(api)}" for place in homes]
    return [other for other in dict.fromkeys([*([lender] if lender else []), *relatives]) if other != api]


@cache
def _calls_by_api() -> dict[str, list[Call]]:
    calls: dict[str, list[Call]] = {}
    for text in _data()["calls"]:
        call = parse_call(text.replace("F.", "paddle.nn.functional.", 1))
        calls.setdefault(call.api, []).append(call)
    return calls


def supplied_calls(names: Iterable[str]) -> list[Call]:
    return [call for name in dict.fromkeys(names) for call in _calls_by_api().get(name, ())]


def has_invalid_examples(api: str) -> bool:
    return _matches(api, _data()["invalid_examples"])


def _numpy_name(api: str) -> str:
    """A candidate only: a worker checks that it means the same before relying on it."""
    if not api.startswith("paddle.") or short_name(api) != family(api) or ".nn." in api:
        return ""
    module = next((f"{name}." for name in ("linalg", "fft") if f".{name}." in api), "")
    return str(_data()["numpy"].get(family(api), module + family(api)))


def hints(api: str) -> dict[str, Any]:
    """What a worker needs to know to vary the API's calls."""
    forms = dict(_data()["forms"]["*"])
    options = dict(_data()["options"]["*"])
    for merged, table in ((forms, _data()["forms"]), (options, _data()["options"])):
        for apis, entries in table.items():
            if _matches(api, apis):
                merged.update(entries)
    return {
        "forms": forms,
        "options": options,
        "integers": _matches(api, _data()["integers_only"]),
        "fixed_shapes": _data()["fixed_shapes"].split(),
    }


@cache
def _exemptions(api: str, check: str) -> list[dict[str, Any]]:
    return [e for e in _data()["exempt"] if check in e["checks"].split() and _matches(api, e["apis"])]


def has_exemptions(api: str, check: str) -> bool:
    return bool(_exemptions(api, check))


def why_exempt(case: Case) -> str:
    """The reason that this check says nothing true about this call, if there is one."""
    call = case.call
    for exemption in _exemptions(call.api, case.check):
        indices = [spec.values or () for spec in call.tensors if not spec.floating]
        facts = {
            **case.params,
            **call.kwargs,
            "complex": any(spec.dtype.startswith("complex") for spec in call.tensors),
            "repeated_indices": any(len(set(values)) < len(values) for values in indices),
        }
        if all(facts.get(name) in values for name, values in exemption.get("when", {}).items()):
            return str(exemption["reason"])
    return ""
