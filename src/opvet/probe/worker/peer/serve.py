"""The PyTorch process: a question on each line of its input, and a reply on each line of its output.

It imports PyTorch at the first question, and lets a forked child answer, since PyTorch too can die or hang.
"""

from __future__ import annotations

import mmap
import os
import select
import signal
import sys
from collections.abc import Callable

from opvet.probe.model.codec import loads
from opvet.probe.model.peer import PeerQuestion, PeerReply

_TOKEN_BYTES = 16
_SECONDS_FOR_A_QUESTION = 10


def main() -> None:
    replies = os.dup(1)
    os.dup2(2, 1)  # libraries print their complaints there
    select.select([0], [], [])
    answer = _load()
    token = mmap.mmap(-1, _TOKEN_BYTES)  # of the question in hand, shared with the child
    while True:
        if (child := os.fork()) == 0:
            _answer_all(answer, token, replies)
            os._exit(0)
        if os.waitpid(child, 0)[1] == 0 and not any(token[:]):
            return
        _send(replies, token[:], PeerReply(breakdown="PyTorch dies or hangs on it"))


def _load() -> Callable[[PeerQuestion], PeerReply]:
    try:
        from opvet.probe.worker.peer.runner import reply_to
    except Exception as error:
        unusable = PeerReply(breakdown=f"PyTorch cannot be imported: {type(error).__name__}: {error}")
        return lambda _: unusable
    return reply_to


def _answer_all(answer: Callable[[PeerQuestion], PeerReply], token: mmap.mmap, replies: int) -> None:
    token[:] = bytes(_TOKEN_BYTES)
    for line in sys.stdin.buffer:
        mark, _, text = line.partition(b" ")
        try:
            question = loads(text)
        except ValueError:
            continue  # blank, or cut short by a death
        token[:] = mark
        signal.alarm(_SECONDS_FOR_A_QUESTION)
        reply = answer(question)
        signal.alarm(0)
        _send(replies, mark, reply)
        token[:] = bytes(_TOKEN_BYTES)


def _send(descriptor: int, token: bytes, reply: PeerReply) -> None:
    with os.fdopen(descriptor, "wb", closefd=False) as pipe:
        pipe.write(token + b" " + reply.text.encode() + b"\n")


if __name__ == "__main__":
    main()
