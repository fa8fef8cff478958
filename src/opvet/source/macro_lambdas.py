"""Lambdas that a macro writes where it is called outside any function, as a registration macro may."""

from collections.abc import Callable, Iterator

from opvet.source import parsable
from opvet.source.blocks import defines_functions, lambdas
from opvet.source.declarations import Declaration
from opvet.source.file import SourceFile
from opvet.source.index import VisibleNames
from opvet.source.lexer import WORD, call_end, replaced
from opvet.source.macros import Macro
from opvet.source.origins import MappedText, Origin


class MacroLambdas:
    """Finds them in the files of one tree. `names_in` gives what the file at a path can see."""

    def __init__(self, names_in: Callable[[str], VisibleNames]) -> None:
        self._names_in = names_in
        self._has_lambda: dict[Macro, bool] = {}

    def written_in(self, names: VisibleNames) -> Iterator[tuple[Declaration, MappedText]]:
        """Each such call of a file, and its lambdas as the statements of a block."""
        file, known, read = names.file, names.index.macros, 0
        for start, end in _outside_functions(file):
            for word in WORD.finditer(file.text, start, end):
                macro = names.macro(word[0]) if word[0] in known and word.start() >= read else None
                if not macro or not self._writes_lambda(macro):
                    continue
                first, read = word.start(), call_end(file.text, word.end())
                if block := _lambdas_of_call(names, first, read):
                    yield (
                        Declaration("function", macro.name, file.path, file.text, first, read, body=first),
                        block,
                    )

    def _writes_lambda(self, macro: Macro) -> bool:
        """Expanding every registration to find out would be slow."""
        if macro in self._has_lambda:
            return self._has_lambda[macro]
        seen, pending = {macro}, [macro]
        while pending:
            each = pending.pop()
            # One that defines functions is read where it is defined.
            if not each.path or self._has_lambda.get(each) is False or defines_functions(each.body):
                continue
            if any(lambdas(each.body, 0, len(each.body))):
                self._has_lambda[macro] = True
                return True
            inner = set(filter(None, map(self._names_in(each.path).macro, WORD.findall(each.body))))
            pending += inner - seen
            seen |= inner
        self._has_lambda.update(dict.fromkeys(seen, False))
        return False


def _outside_functions(file: SourceFile) -> Iterator[tuple[int, int]]:
    position = 0
    for start, end in sorted((each.start, each.end) for each in file.declarations if each.body):
        if position < start:
            yield position, start
        position = max(position, end)
    yield position, len(file.text)


def _lambdas_of_call(names: VisibleNames, start: int, end: int) -> MappedText | None:
    origin, call = Origin(names.file.path, start), names.file.text[start:end]
    # A lambda among the arguments is a function of the file already, so a name stands in for it.
    given = [(each.start, "f".ljust(each.end - each.start)) for each in lambdas(call, 0, len(call))]
    expanded = parsable.expanded(replaced(call, given), origin, names)
    pieces = []
    for each in lambdas(expanded.text, 0, len(expanded.text)):
        pieces += [*expanded.pieces(each.start, each.end), (";", origin)]
    return MappedText([("{", origin), *pieces, ("}", origin)]) if pieces else None
