"""Prepare a declaration's text for the parser: expand its macros, and blank what the grammar lacks."""

import re
from functools import lru_cache

from opvet.source.heads import declarator, is_lambda
from opvet.source.index import VisibleNames
from opvet.source.lexer import blanked, bracket_end, call_end, mask, occurrences, words_in
from opvet.source.macros import Expander, Macro
from opvet.source.origins import MappedText, Origin

# Words that decorate a declaration. Their definitions are often in headers that are not at hand.
_DECORATION = re.compile(
    r"""UNUSED|HOST|(?:\w*_|HOST)?DEVICE|\w*(?:INLINE|DEVICE_FUNC|PRAGMA_\w*UNROLL|RESTRICT)\w*|CUDART_CB
      |\w+_(?:API|EXPORT|UNUSED)|__restrict(?:__)?|__(?:force|no)inline__|__grid_constant__|__device__
      |_+(?:global|shared|group_shared)_ptr_+|__local__|__simd__|typename
      |(?P<call>__attribute__|__launch_bounds__|\w*LAUNCH_BOUNDS\w*|_Pragma|__align__|alignas)""",
    re.VERBOSE,
)
# Rules know these by name, and what they expand to is only noise.
_KEPT_AS_CALLS = re.compile(
    r"ENFORCE|CHECK|ASSERT|THROW|ABORT|LIKELY|(?:^|_|V|D)LOG(?:$|_)|^assert$|^(?i:min|max)$|^PADDLE_GET|^GET_DATA_SAFELY"
)
# A dispatch macro would repeat its lambda once for each dtype, or hand it to one that drops it.
_LAMBDA = re.compile(r"\[\s*[&=]\s*\]|\]\s*(?:\([^;{}]{0,400}\)[\w\s:<>&*-]{0,80})?\{")
_MESSAGE = re.compile(r"errors::\w+(?=\()")
_TYPE_AS_ARGUMENT = re.compile(r"(?<=_GET_CONST\()[^,()]+(?=,)")
_NEEDLESS_TEMPLATE = re.compile(r"(?<=[.>])template (?=\w+\()")
_AFTER_HEAD = re.compile(r"\btry\b|(?<!:):(?!:)")
_DEFAULTED = re.compile(r"=\s*(?:0|default|delete)\s*$")
_EMPTY_DEFAULT = re.compile(r"=\s*\{[^{}]*\}")


def expanded(text: str, origin: Origin, names: VisibleNames) -> MappedText:
    """Masked text with its macros expanded and its decorations blanked."""

    def find(word: str) -> Macro | None:
        return names.macro(word) if word in known and not _is_kept(word) else None

    known = names.index.macros
    words = words_in(text)
    written = MappedText([(_undecorated(text, words), origin)])
    if not any(find(word) for word in words & known.keys() if not _decoration(word)):
        return written
    result = Expander(find, 4 * len(text) + 80_000, lenient=True, padding=" ", unless=_LAMBDA).expand(written)
    if result is not written:
        code = mask(result.text)
        result.text = _undecorated(code, words_in(code))
    return result


def as_definition(text: str, has_body: bool) -> str:
    """Make a prototype a definition, and hide what the grammar lacks, such as braced default values."""
    text = _without_messages(text)
    if "_GET_CONST(" in text:
        text = _TYPE_AS_ARGUMENT.sub(lambda match: "T".ljust(len(match[0])), text)
    if "template " in text:
        text = _NEEDLESS_TEMPLATE.sub(lambda match: " " * len(match[0]), text)
    if not has_body:
        text = _DEFAULTED.sub("", text) + " {}"
    head, bracket, rest = text.partition(")")
    if "{" in head:
        head = _EMPTY_DEFAULT.sub(lambda match: "=0".ljust(len(match[0])), head)
    return head + bracket + rest


def with_plain_head(text: str, body: int) -> str | None:
    """A definition or a lambda as `f(parameters) {...}`, at the same offsets, if it has parameters."""
    if is_lambda(text):
        opening = text.find("(", bracket_end(text, 0, body) or body, body)
    else:
        opening = found.parameters if (found := declarator(text, 0, body)) else -1
    if opening < 1 or not (close := bracket_end(text, opening, body)):
        return None
    rest = kept.start() if (kept := _AFTER_HEAD.search(text, close, body)) else body
    return "f".rjust(opening) + text[opening:close].ljust(rest - opening) + text[rest:]


@lru_cache(maxsize=1 << 16)
def _is_kept(word: str) -> bool:
    return bool(_KEPT_AS_CALLS.search(word))


@lru_cache(maxsize=1 << 16)
def _decoration(word: str) -> re.Match[str] | None:
    return _DECORATION.fullmatch(word)


def _undecorated(text: str, words: set[str]) -> str:
    """Blank the decorations among its `words`."""
    spans = []
    for found in filter(None, map(_decoration, words)):
        for start in occurrences(text, found[0]):
            end = start + len(found[0])
            if found["call"]:
                spans.append((start, call_end(text, end)))
            elif not text[max(start - 2, 0) : start].endswith(("::", ".", "->")):
                spans.append((start, end))
    return blanked(text, spans)


def _without_messages(text: str) -> str:
    """What an error message is made of matters to no rule, and is a tenth of Paddle's code."""
    spans, end = [], 0
    for message in _MESSAGE.finditer(text):
        if message.start() >= end and (end := call_end(text, message.end())) < len(text):
            spans.append((message.end() + 1, end - 1))
    return blanked(text, spans)
