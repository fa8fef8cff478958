"""Hide from the parser what it cannot read, keeping every byte offset.

Text here is a file's bytes decoded as Latin-1, so that an index into it is a byte offset in any encoding.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

# A GBK or Shift JIS character may end in the byte of a backslash, which does not continue the comment.
_LEXEME = re.compile(
    r"""//[^\n]*(?:(?:(?<=[^\x80-\xff]\\)|(?<=[^\x80-\xff]\\\r))\n[^\n]*)*
      | /\*(?s:.*?)(?:\*/|\Z)
      | "(?<=R")([^\s()\\"]{0,16})\((?s:.*?)(?:\)\1"|\Z)
      | "(?:[^"\\\n]++|\\\r?(?s:.))*+"?
      | '(?<![0-9a-fA-F]')(?:[^'\\\n]|\\[^\n][0-9a-fA-F]{0,8})'
    """,
    re.VERBOSE,
)
_DIRECTIVE = re.compile(r"#[ \t]*(\w*)((?:[^\n\\]++|\\[ \t\r]*\n?)*+)")
_INCLUDE = re.compile(rb'#[ \t]*include[ \t]*(?:"([^"\n]+)"|<([^>\n]+)>)')
_DEFINE = re.compile(r"\s*(\w+)(?:\(([^)]*)\))?")
_CONTINUATION = re.compile(r"\\(?=[ \t\r]*\n)")
_NOT_CUDA = re.compile(r"\s*(?:defined\s*\(?\s*)?\w*(?:HIP|ROCM|WIN32|MSC_VER|XPU|MUSA)")


class Macro(NamedTuple):
    name: str
    parameters: tuple[str, ...] | None  # None for an object-like macro
    body: str
    path: str
    start: int  # of the body
    foreign: bool = False  # defined only for another platform, such as HIP or Windows


class Masked(NamedTuple):
    text: str  # comments, the insides of literals, directives and dropped branches are spaces
    comments: list[tuple[int, int]]
    macros: list[Macro]
    dropped: list[tuple[int, int]]  # `#if` branches that cannot stand beside the one that was kept


@dataclass
class _Branch:
    start: int
    first_piece: int
    dead: bool = False
    foreign: bool = False


@dataclass
class _Preprocessor:
    """Keeps every `#if` branch that is made of whole statements, and else only the first CUDA one."""

    path: str
    pieces: list[str] = field(default_factory=list)
    macros: list[Macro] = field(default_factory=list)
    dropped: list[tuple[int, int]] = field(default_factory=list)
    open: list[list[_Branch]] = field(default_factory=list)

    def directive(self, word: str, rest: str, end: int) -> None:
        if word == "define":
            self._define(rest, end)
        elif word in ("if", "ifdef", "ifndef"):
            self.open.append([self._branch(word, rest, end)])
        elif word in ("elif", "else") and self.open:
            self.open[-1].append(self._branch(word, rest, end))
        elif word == "endif" and self.open:
            self._close(self.open.pop())

    def _branch(self, word: str, condition: str, start: int) -> _Branch:
        foreign = word != "ifndef" and bool(_NOT_CUDA.match(condition)) and "CUDA" not in condition
        return _Branch(start, len(self.pieces), condition.strip() == "0", foreign)

    def _define(self, rest: str, end: int) -> None:
        head = _DEFINE.match(rest := _CONTINUATION.sub(" ", rest))
        inside = [group[-1] for group in self.open[-16:]]
        if head and not any(branch.dead for branch in inside):
            names = None if head[2] is None else tuple(head[2].replace(",", " ").split())
            body = rest[head.end() :].lstrip()
            foreign = any(branch.foreign for branch in inside)
            self.macros.append(Macro(head[1], names, body.rstrip(), self.path, end - len(body), foreign))

    def _close(self, branches: list[_Branch]) -> None:
        if (len(branches) == 1 and not branches[0].dead) or len(self.open) > 64:
            return
        ends = [branch.first_piece for branch in branches[1:]] + [len(self.pieces)]
        texts = ["".join(self.pieces[b.first_piece : end]) for b, end in zip(branches, ends, strict=True)]
        whole = all(branch.dead or is_whole(text) for branch, text in zip(branches, texts, strict=True))
        chosen = min(branches, key=lambda branch: (branch.dead, branch.foreign))
        del self.pieces[branches[0].first_piece :]
        for branch, text in zip(branches, texts, strict=True):
            keep = not branch.dead and (whole or branch is chosen)
            self.pieces.append(text if keep else " " * len(text))
            if not keep and not branch.dead and text.strip():
                self.dropped.append(
                    (branch.start + len(text) - len(text.lstrip()), branch.start + len(text.rstrip()))
                )


def is_whole(text: str) -> bool:
    """Whether some text is made of complete statements."""
    code = text.strip()
    balanced = code.count("{") == code.count("}") and code.count("(") == code.count(")")
    return balanced and code[-1:] in ";}" and not code.startswith(("else", "}"))


def mask(content: bytes, path: str = "") -> Masked:
    """Blank comments, literals' insides and directives, and collect the macros."""
    comments: list[tuple[int, int]] = []

    def hide(match: re.Match[str]) -> str:
        lexeme = match[0]
        if lexeme[0] == "/":
            comments.append(match.span())
            return " " * len(lexeme)
        return '"' + " " * (len(lexeme) - 2) + '"' if len(lexeme) > 1 else " "

    text = content.decode("latin-1")
    if text.startswith("\xef\xbb\xbf"):
        text = "   " + text[3:]
    text = _LEXEME.sub(hide, text)
    state, position = _Preprocessor(path), 0
    for match in _DIRECTIVE.finditer(text):
        state.pieces.append(text[position : match.start()] + " " * len(match[0]))
        position = match.end()
        state.directive(match[1], match[2], position)
    return Masked("".join([*state.pieces, text[position:]]), comments, state.macros, state.dropped)


def includes(content: bytes) -> list[tuple[str, bool]]:
    """Each included name, and whether it is in quotes, under every `#if` branch."""
    return [((a or b).decode(errors="replace"), bool(a)) for a, b in _INCLUDE.findall(content)]
