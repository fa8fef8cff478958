"""The APIs that launch some kernels."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from opvet.probe.engine import catalog
from opvet.probe.engine.catalog import Build
from opvet.probe.engine.operators import kernels_of
from opvet.probe.engine.pool import Pool
from opvet.probe.engine.supervisor import Worker
from opvet.probe.model.call import family
from opvet.probe.model.operator import without_plumbing
from opvet.probe.model.requests import FindMentions

MOST_APIS = 16  # for one kernel

Index = dict[str, list[list[str]]]  # for an API, each set of kernels that one of its calls launches


@dataclass(frozen=True)
class Launchers:
    apis: frozenset[str]  # to probe, by their usual names
    left_out: tuple[str, ...]  # they launch one of the kernels too
    unlaunched: tuple[str, ...]  # the kernels for which no API was found


def launchers_of(
    pool: Pool, build: Build, kernels: Collection[str], patterns: Sequence[str], *, all_of_them: bool
) -> Launchers:
    """Of the APIs that match `patterns`, those that launch a kernel: all, or the nearest to each."""
    callables = catalog.select(build, patterns)
    if not kernels:
        return Launchers(frozenset(), (), ())
    index = _index(pool, build, callables if patterns else _likely(pool, callables, kernels))
    # Python may know a kernel by quite another name. A relative of one that was found, such as its
    # second gradient, is not worth the search while there is something to probe.
    seen = {name for sets in index.values() for launched in sets for name in launched}
    lost = [kernel for kernel in kernels if not _nearest_first(index, kernel)]
    if len(lost) == len(kernels) or not all(any(k.startswith(f"{name}_") for name in seen) for k in lost):
        index = _index(pool, build, callables)
    launchers = {kernel: _nearest_first(index, kernel) for kernel in sorted(kernels)}
    chosen = frozenset(
        api for apis in launchers.values() for api in (apis if all_of_them else apis[:MOST_APIS])
    )
    others = {api for apis in launchers.values() for api in apis} - chosen
    return Launchers(
        chosen, tuple(sorted(others)), tuple(kernel for kernel, apis in launchers.items() if not apis)
    )


def _likely(pool: Pool, callables: list[list[str]], kernels: Collection[str]) -> list[list[str]]:
    """Finding every API's calls takes a minute on a cold cache, and reading their code a moment."""
    apis: set[str] = set()
    pool.run(_ask, [FindMentions([names[0] for names in callables], sorted(kernels))], apis.update)
    return [names for names in callables if names[0] in apis]


def _ask(worker: Worker, request: FindMentions, emit: Callable[[Any], None]) -> None:
    emit(worker.ask(request))


def _index(pool: Pool, build: Build, callables: list[list[str]]) -> Index:
    index: Index = {}
    pool.run(partial(_look_into, build), callables, index.update)
    return index


def _look_into(build: Build, worker: Worker, names: list[str], emit: Callable[[Any], None]) -> None:
    emit({names[0]: kernels_of(worker, build, names)})


def _nearest_first(index: Index, kernel: str) -> list[str]:
    """The APIs that launch it: those named for it, and then those with the fewest other kernels."""
    forward = kernel.removesuffix("_grad")
    # Where no call gets as far as a grad kernel, a patch may be about to change that.
    for sought in (kernel, forward):
        company = {
            api: min(counts)
            for api, sets in index.items()
            if (counts := [len(without_plumbing(kernels)) for kernels in sets if sought in kernels])
        }
        if company:
            return sorted(company, key=lambda api: (family(api) != forward, company[api], len(api), api))
    return []
