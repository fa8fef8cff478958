"""Hold back the signals that ask a process to stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def held_signals() -> Iterator[list[int]]:
    """Gives the signals that have come so far. The first takes its usual effect when the block ends."""
    held: list[int] = []
    # Only the main thread may set handlers. Masking would not do, as another thread could take the signal.
    numbers = _STOPS if threading.current_thread() is threading.main_thread() else ()
    handlers = {
        number: signal.signal(number, lambda came, _: held.append(came))
        for number in numbers
        if signal.getsignal(number) not in (signal.SIG_IGN, None)
    }
    try:
        yield held
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if held:
            signal.raise_signal(held[0])
