"""Which calls never return. A few are known, and the others are guessed from their names."""

from functools import lru_cache

from opvet.source.syntax import Node

# The standard library's, with their number of arguments. Without `std::`, each may be a class's own method.
_STANDARD = {"abort": 0, "terminate": 0, "unreachable": 0, "exit": 1, "_Exit": 1, "quick_exit": 1}
_KNOWN = frozenset(
    {"__trap", "__builtin_trap", "__builtin_unreachable"}
    | {"PADDLE_THROW", "PD_THROW", "PADDLE_FATAL", "AT_ERROR", "C10_THROW_ERROR"}
)
# The words of a macro's name.
_STOPPING = frozenset({"THROW", "RETHROW", "ABORT", "FATAL", "UNREACHABLE"})
_CONDITIONAL = frozenset(
    {"CHECK", "ENFORCE", "ASSERT", "EXPECT", "REQUIRE", "HANDLE", "CATCH", "TRY", "MAYBE"}
    | {"IF", "UNLESS", "WHEN", "ON", "OR", "NO", "NON"}
)
_REPORTING = frozenset({"LOG", "PRINT", "REPORT", "WARN", "SET", "GET"})


def gives_up(statement: Node) -> bool:
    """Whether a statement seems to throw, or to end the program."""
    if statement.kind == "binary" and statement.text == "<<":
        return gives_up(statement.children[0])  # LOG(FATAL) << "why"
    if statement.kind != "call":
        return (statement.kind, statement.text) == ("jump", "throw")
    name, callee = statement.text, statement.children[0]
    if callee.kind != "name" or not _may_give_up(name):
        return False
    arguments = statement.call_arguments
    if name in _STANDARD:
        return callee.text in (name, f"std::{name}") and len(arguments) == _STANDARD[name]
    if name == "LOG":
        return bool(arguments) and arguments[0].text == "FATAL"
    # MY_ERROR("why") raises an error, while CUDA_ERROR(status) tests for one.
    has_message = bool(arguments) and arguments[0].kind == "string"
    return name in _KNOWN or has_message or not _STOPPING.isdisjoint(name.split("_"))


def is_guess(statement: Node) -> bool:
    """Whether `gives_up` had only the look of a name to go by."""
    if statement.kind == "binary":
        return is_guess(statement.children[0])
    is_standard = statement.children[0].text.startswith("std::")
    return not (is_standard or statement.text in _KNOWN or statement.text == "LOG")


@lru_cache(maxsize=1 << 14)
def _may_give_up(name: str) -> bool:
    if name in _KNOWN or name in _STANDARD or name == "LOG":
        return True
    words = set(name.split("_"))
    if not name.isupper() or words & _CONDITIONAL:
        return False
    return bool(words & _STOPPING) or ("ERROR" in words and not words & _REPORTING)
