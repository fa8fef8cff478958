"""Spread work over a Dask cluster. Each of its threads supervises a worker, as a local thread would."""

import itertools
import threading
import uuid
from collections.abc import Callable, Iterable
from typing import Any

from opvet.errors import OpvetError
from opvet.probe.pool import Task
from opvet.probe.settings import Settings
from opvet.probe.supervisor import Worker

_CONNECT_SECONDS = 15
_WAIT_FOR_WORKERS_SECONDS = 120
_QUEUED_PER_THREAD = 3

# In a Dask worker's process: the workers that its threads hold, by pool and thread.
_held: dict[tuple[str, int], Worker] = {}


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

    def run(self, task: Task, items: Iterable[Any], receive: Callable[[Any], None]) -> None:
        # Wrapped, or Dask would look inside the items for tasks of its own.
        futures = (
            self._client.submit(_Remote(self._name, self._settings, task, item), pure=False) for item in items
        )
        window = _QUEUED_PER_THREAD * max(1, sum(self._client.nthreads().values()))
        pending = self._distributed.as_completed(
            list(itertools.islice(futures, window)), loop=self._client.loop
        )
        for finished in pending:
            for event in finished.result():
                receive(event)
            pending.update(list(itertools.islice(futures, 1)))

    def close(self) -> None:
        try:
            self._client.run(_release, self._name, on_error="ignore")
        finally:
            self._client.close()


class _Remote:
    def __init__(self, pool: str, settings: Settings, task: Task, item: Any) -> None:
        self.pool, self.settings, self.task, self.item = pool, settings, task, item

    def __call__(self) -> list[Any]:
        key = (self.pool, threading.get_ident())
        if key not in _held:
            _held[key] = Worker(self.settings)
        events: list[Any] = []
        self.task(_held[key], self.item, events.append)
        return events


def _release(pool: str) -> None:
    for key in [key for key in _held if key[0] == pool]:
        _held.pop(key).close()
