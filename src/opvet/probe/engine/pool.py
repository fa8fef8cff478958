"""Spread work over local workers, a thread in charge of each."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

from opvet.probe.engine.supervisor import Stopped, Worker
from opvet.probe.model.settings import Settings

# Called as task(worker, item, emit). What it emits reaches the caller of `run`.
Task = Callable[[Worker, Any, Callable[[Any], None]], None]


class Pool(Protocol):
    def run(self, task: Task, items: Iterable[Any], receive: Callable[[Any], None]) -> None:
        """Do `task` for each item. `items` and `receive` are never used by two threads at once."""

    def close(self) -> None: ...


class LocalPool:
    def __init__(self, settings: Settings, size: int) -> None:
        self._workers = [Worker(settings) for _ in range(size)]
        self._threads: list[threading.Thread] = []

    @property
    def idle_worker(self) -> Worker:
        """For use between calls of `run`."""
        return self._workers[0]

    def run(self, task: Task, items: Iterable[Any], receive: Callable[[Any], None]) -> None:
        remaining, turn = iter(items), threading.Lock()
        endings: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

        def take() -> Iterator[Any]:
            while True:
                with turn:
                    item = next(remaining, None)
                if item is None:
                    return
                yield item

        def emit(event: Any) -> None:
            with turn:
                receive(event)

        def work(worker: Worker) -> None:
            try:
                for item in take():
                    task(worker, item, emit)
            except BaseException as error:
                endings.put(None if isinstance(error, Stopped) else error)
            else:
                endings.put(None)

        self._threads = [threading.Thread(target=work, args=(w,), daemon=True) for w in self._workers]
        try:
            for thread in self._threads:
                thread.start()
            for _ in self._threads:
                if (error := endings.get()) is not None:
                    raise error
        except BaseException:
            self.close()  # no thread may go on calling `receive` while the caller closes what it writes to
            raise

    def close(self) -> None:
        for worker in self._workers:
            worker.interrupt()
        for thread in self._threads:
            if thread.is_alive():
                thread.join()
        for worker in self._workers:
            worker.close()
