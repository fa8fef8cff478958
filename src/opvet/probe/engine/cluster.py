"""Spread work over a Dask cluster. Each of its threads supervises a worker, as a local thread would."""

import itertools
import threading
import uuid
from collections.abc import Callable, Iterable
from typing import Any

from opvet.errors import OpvetError
from opvet.probe.engine.catalog import contents_of
from opvet.probe.engine.pool import Task
from opvet.probe.engine.supervisor import Worker
from opvet.probe.model.settings import Settings

_CONNECT_SECONDS = 15
_WAIT_FOR_WORKERS_SECONDS = 120
_QUEUED_PER_THREAD = 3

# In a Dask worker's process: the workers that its threads hold, by pool and thread.
_held: dict[tuple[str, int], Worker] = {}
_contents: dict[str, str] = {}  # by pool


class ClusterPool:
    """Results come back one whole item at a time. Dask runs again the items of a worker that dies."""

    def __init__(self, settings: Settings, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise OpvetError("--scheduler needs Dask; install opvet with its `cluster` extra") from None
        self._distributed, self._settings, self._name = distributed, settings, uuid.uuid4().hex
        try:
            self._client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise OpvetError(f"cannot reach a Dask scheduler at {address}: {error}") from error
        try:
            self._client.wait_for_workers(1, timeout=_WAIT_FOR_WORKERS_SECONDS)
        except TimeoutError:
            self._client.close()
            raise OpvetError(f"the Dask scheduler at {address} has no workers; start some") from None
        self._first: tuple[str, str] | None = None  # a worker's address, and what it has installed

    def run(self, task: Task, items: Iterable[Any], receive: Callable[[Any], None]) -> None:
        for address, contents in self._client.run(_installed, self._name, self._settings).items():
            self._require_same_build(address, contents)
        # Wrapped, or Dask would look inside the items for tasks of its own.
        futures = (
            self._client.submit(_Remote(self._name, self._settings, task, item), pure=False) for item in items
        )
        window = _QUEUED_PER_THREAD * max(1, sum(self._client.nthreads().values()))
        pending = self._distributed.as_completed(
            list(itertools.islice(futures, window)), loop=self._client.loop
        )
        for finished in pending:
            address, contents, events = finished.result()
            self._require_same_build(address, contents)  # it may have joined since
            for event in events:
                receive(event)
            pending.update(list(itertools.islice(futures, 1)))

    def _require_same_build(self, address: str, contents: str) -> None:
        self._first = self._first or (address, contents)
        if contents != self._first[1]:
            raise OpvetError(
                f"the Dask workers have different builds: {self._first[0]} has {self._first[1]}, "
                f"and {address} has {contents}; give them all the same Paddle and the same opvet"
            )

    def close(self) -> None:
        try:
            self._client.run(_release, self._name, on_error="ignore")
        finally:
            self._client.close()


class _Remote:
    def __init__(self, pool: str, settings: Settings, task: Task, item: Any) -> None:
        self.pool, self.settings, self.task, self.item = pool, settings, task, item

    def __call__(self) -> tuple[str, str, list[Any]]:
        import distributed

        key = (self.pool, threading.get_ident())
        if key not in _held:
            _held[key] = Worker(self.settings)
        events: list[Any] = []
        self.task(_held[key], self.item, events.append)
        return distributed.get_worker().address, _installed(self.pool, self.settings), events


def _installed(pool: str, settings: Settings) -> str:
    if pool not in _contents:
        _contents[pool] = contents_of(settings.python)
    return _contents[pool]


def _release(pool: str) -> None:
    _contents.pop(pool, None)
    for key in [key for key in _held if key[0] == pool]:
        _held.pop(key).close()
