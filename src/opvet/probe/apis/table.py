"""What is special about an API, read from apis.yaml."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from opvet.probe.apis.surfaces import chains, expanded, surface_calls, surface_of
from opvet.probe.calls.notation import parse_call
from opvet.probe.model.call import DTYPES, FLOATING_DTYPES, Call, family, is_custom, short_name
from opvet.probe.model.operator import Hints, Operator, Waiver

DATA_FILE = Path(__file__).with_name("apis.yaml")


@cache
def _data() -> dict[str, Any]:
    return dict(yaml.load(DATA_FILE.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)))


def _matches(api: str, patterns: str | Iterable[str]) -> bool:
    """A pattern with a dot is for the full name; any other is for the short name or the family."""
    if is_custom(api):
        return False
    for pattern in patterns.split() if isinstance(patterns, str) else patterns:
        names = [api] if "." in pattern else [short_name(api), family(api)]
        if any(fnmatchcase(name, pattern) for name in names):
            return True
    return False


def extra_apis() -> list[str]:
    return [*str(_data()["properties"]).split(), *dict.fromkeys(call.api for call in surface_calls())]


def checks_for(api: str, chosen: Iterable[str], *, is_own_call: bool) -> list[str]:
    """A call that the user gives gets the checks that a sweep leaves out for its surface, too."""
    surface = None if is_own_call else surface_of(api)
    spared = [check for check, apis in _data()["spared"].items() if _matches(api, apis)]
    return [check for check in chosen if check not in spared and (surface is None or check in surface.checks)]


def suits_call_line(api: str) -> bool:
    return surface_of(api) is None or api.startswith("paddle._C_ops.")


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
        arbitrary_phase=tuple(
            next((v for k, v in _data()["arbitrary_phase"].items() if _matches(api, k)), ())
        ),
        numpy=_numpy_name(api),
        chains=tuple(chain for chain in chains() if api in chain.apis),
    )


def borrows_from(api: str) -> list[str]:
    """The APIs, if this build has them, whose examples suit `api` too."""
    if surface_of(api):
        return []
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
    supplied = [parse_call(line) for text in _data()["calls"] for line in expanded(text)]
    for call in [*supplied, *surface_calls()]:
        calls.setdefault(call.api, []).append(call)
    return calls


def supplied_calls(names: Iterable[str]) -> list[Call]:
    return [call for name in dict.fromkeys(names) for call in _calls_by_api().get(name, ())]


def has_usable_examples(api: str) -> bool:
    return not (surface_of(api) or _matches(api, _data()["invalid_examples"]))


def _numpy_name(api: str) -> str:
    """A candidate only: a worker checks that it means the same before relying on it."""
    if is_custom(api) or short_name(api) != family(api) or surface_of(api):
        return ""
    if ".nn." in api or ".compat." in api:
        return ""
    module = next((f"{name}." for name in ("linalg", "fft") if f".{name}." in api), "")
    return str(_data()["numpy"].get(family(api), module + family(api)))


def hints(api: str, twin: str, *, vary: bool) -> Hints:
    forms = dict(_data()["forms"]["*"])
    options = dict(_data()["options"]["*"])
    for merged, table in ((forms, _data()["forms"]), (options, _data()["options"])):
        for apis, entries in table.items():
            if _matches(api, apis):
                merged.update(entries)
    surface = surface_of(api)
    dtypes = DTYPES[len(FLOATING_DTYPES) :] if _matches(api, _data()["integers_only"]) else DTYPES
    dtypes, resizes = (surface.dtypes or dtypes, surface.resizes) if surface else (dtypes, True)
    return Hints(forms, options, _data()["fixed_shapes"].split(), dtypes, twin or api, vary, resizes)


@cache
def waivers(api: str) -> tuple[Waiver, ...]:
    return tuple(
        Waiver(
            tuple(entry["checks"].split()),
            tuple(entry["faults"]),
            entry["reason"],
            tuple(entry.get("inputs", "").split()),
            entry.get("when", {}),
        )
        for entry in _data()["waivers"]
        if _matches(api, entry["apis"])
    )
