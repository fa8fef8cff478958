"""The helpers and functors that do a kernel's work for it."""

import re
from typing import NamedTuple

from opvet.registry.routines import Routine, Routines
from opvet.source.file import SourceFile
from opvet.source.lexer import blanked, call_end

_USE = re.compile(r"(?<![\w.>])(?<!std::)([A-Za-z_]\w{3,})(?=\s*[<(]|\s+\w+\s*;|\s*[,>])")
_NAME_PART = re.compile(r"[1-3][dD](?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_RANK = re.compile(r"[1-3]d")
_BACKWARD = {"grad", "backward", "bwd"}
# These say nothing of which operator a function is for.
_FILLERS = _BACKWARD | {"kernel", "raw", "impl", "functor", "compute", "with", "cpu", "gpu", "cuda", "op"}
_FILLERS |= {"infer", "meta", "strided", "elementwise", "tensor"}
_CHECK = re.compile(r"\b(?:PADDLE_ENFORCE\w*|PADDLE_THROW)\b")
_LOOP = re.compile(r"\b(?:for|while)\s*\(")
_STATEMENT_END = re.compile(r"[^\s;{}]\s*;")
_WRITES_OUTPUT = re.compile(r"\b(?:Alloc|Copy)\b")
_MOST_STATEMENTS = 8  # of a function that only forwards
_MOST_STEPS = 4


class Delegation(NamedTuple):
    chain: list[Routine]  # from the first function, through each that the one before only forwards to
    helpers: list[Routine]  # what the last one uses that is made for this operator, the closest match first
    core: Routine | None  # the one among those that holds the operator's arithmetic


def delegation(routines: Routines, first: Routine, *, is_complex: bool = False, rank: int = 0) -> Delegation:
    """`is_complex` chooses a functor's specialisation, and `rank` a helper for 1-D, 2-D or 3-D."""
    chain = [first]
    while True:
        last = chain[-1]
        scored = _own_helpers(routines, chain, is_complex, rank)
        helpers = [helper for _, helper in scored]
        best = [helper for score, helper in scored if score == scored[0][0]]
        forwards = _only_forwards(last)
        hands_over = forwards and not _WRITES_OUTPUT.search(last.body) and len(chain) <= _MOST_STEPS
        if hands_over and len(best) == 1 and not best[0].is_functor:
            chain.append(best[0])
            continue
        topic = _topic(first.name)
        functors = (
            helper
            for helper in helpers
            if helper.is_functor and (forwards or _shared(topic, helper.name) == len(topic))
        )
        # A function with no loop of its own only prepares the tensors for one that has.
        looping = (helper for helper in best if _has_loop(helper) and is_made_for(helper.name, first.name))
        core = next(functors, None) or (None if _has_loop(last) else next(looping, None))
        return Delegation(chain, helpers, core)


def is_made_for(helper: str, kernel: str) -> bool:
    """Whether two names seem to be about one operator, in one direction."""
    ranks = [{part for part in _parts(name) if _RANK.fullmatch(part)} for name in (helper, kernel)]
    directions = {not _BACKWARD.isdisjoint(_parts(name)) for name in (helper, kernel)}
    has_other_rank = all(ranks) and ranks[0] != ranks[1]
    return len(directions) == 1 and not has_other_rank and _shared(_topic(kernel) - ranks[1], helper) > 0


def _own_helpers(
    routines: Routines, chain: list[Routine], is_complex: bool, rank: int
) -> list[tuple[tuple[int, bool], Routine]]:
    first, last = chain[0], chain[-1]
    # A kernel's file holds its helpers under any name. A file of shape inference serves hundreds of ops.
    takes_neighbours = _only_forwards(last) and "/infermeta/" not in last.file.name
    scored = []
    for name in dict.fromkeys(_USE.findall(_without_checks(last.body))):
        if name.isupper() or any(name == each.name for each in chain):
            continue
        if is_made_for(name, first.name) and not name.islower():
            found = _first_found(routines, name, [last.file, first.file])
        else:
            is_own = takes_neighbours or is_made_for(name, first.name)
            found = routines.in_file(name, last.file) if is_own else []
        if found:
            fitting = [each for each in found if _is_for_complex(each) == is_complex]
            score = _shared(_topic(first.name), name), f"{rank}d" in _parts(name)
            scored.append((score, (fitting or found)[0]))
    return sorted(scored, key=lambda pair: pair[0], reverse=True)


def _is_for_complex(routine: Routine) -> bool:
    return "complex" in routine.head.replace(routine.name, "").lower()


def _first_found(routines: Routines, name: str, users: list[SourceFile]) -> list[Routine]:
    return next(filter(None, (routines.seen_from(name, user) for user in users)), [])


def _only_forwards(routine: Routine) -> bool:
    statements = _STATEMENT_END.findall(_without_checks(routine.body))
    return not _has_loop(routine) and len(statements) <= _MOST_STATEMENTS


def _has_loop(routine: Routine) -> bool:
    return bool(_LOOP.search(routine.body))


def _without_checks(body: str) -> str:
    return blanked(body, [(check.start(), call_end(body, check.end())) for check in _CHECK.finditer(body)])


def _parts(name: str) -> list[str]:
    return [part.lower() for part in _NAME_PART.findall(name)]


def _topic(name: str) -> set[str]:
    return set(_parts(name)) - _FILLERS


def _shared(topic: set[str], name: str) -> int:
    """How many words of a topic a name has, whole or cut short as in `Div` for `Divide`."""

    def is_alike(one: str, other: str) -> bool:
        short, long = sorted((one, other), key=len)
        return short == long or (len(short) >= 3 and long.startswith(short))

    return sum(any(is_alike(word, part) for part in _topic(name)) for word in topic)
