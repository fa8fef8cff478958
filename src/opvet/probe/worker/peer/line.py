"""The worker's end of the pipe to PyTorch."""

from __future__ import annotations

import os
import select
import subprocess
from collections.abc import Callable

from opvet.probe.model.case import NotRun
from opvet.probe.model.codec import loads
from opvet.probe.model.observation import Observation, StageError, Subject, Value
from opvet.probe.model.peer import PeerQuestion, PeerReply
from opvet.target.interpreter import launch_command

_WAIT_SECONDS = 0.5
_MOST_WAITS = 600  # a cold import of a CUDA build can take minutes


class PeerLine:
    """Made before the worker forks, so that one import of PyTorch serves all its processes."""

    def __init__(self, python: str) -> None:
        environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
        self._process = subprocess.Popen(
            launch_command(python, "opvet.probe.worker.peer.serve"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
        )
        self._lost: PeerReply | None = None

    def ask(self, question: PeerQuestion, on_wait: Callable[[], None]) -> Observation:
        """`on_wait` tells the controller that no program of Paddle is running, and that this is no hang."""
        on_wait()
        reply = self._lost or self._exchange(question, on_wait)
        if reply.breakdown:
            raise NotRun(reply.breakdown)
        if reply.error:
            return Observation(error=StageError("forward", reply.error))
        arrays = {Subject("result", k): array for k, array in enumerate(reply.results)}
        arrays.update({Subject("gradient", i): array for i, array in reply.gradients})
        return Observation(values={s: Value(a.shape, a.dtype.name, a) for s, a in arrays.items()})

    def _exchange(self, question: PeerQuestion, on_wait: Callable[[], None]) -> PeerReply:
        assert self._process.stdin and self._process.stdout
        # A process that was killed may have left half a question, or an answer that nobody read.
        token, replies = os.urandom(8).hex().encode(), self._process.stdout.fileno()
        try:
            self._process.stdin.write(b"\n" + token + b" " + question.text.encode() + b"\n")
            self._process.stdin.flush()
        except BrokenPipeError:
            return self._give_up("has ended")
        unread = bytearray()
        for _ in range(_MOST_WAITS):
            while select.select([replies], [], [], _WAIT_SECONDS)[0]:
                if not (chunk := os.read(replies, 1 << 20)):
                    return self._give_up("has ended")
                unread += chunk
                if b"\n" not in chunk:
                    continue
                text, is_whole, _ = unread.partition(token + b" ")[2].partition(b"\n")
                if is_whole:
                    reply: PeerReply = loads(bytes(text))
                    return reply
            on_wait()
        return self._give_up("does not answer")

    def _give_up(self, state: str) -> PeerReply:
        self._process.kill()  # so that the worker's later processes do not wait for it either
        self._lost = PeerReply(breakdown=f"PyTorch's process {state}")
        return self._lost
