"""Parse one function. Where the grammar fails on its head, less of the head is given to it."""

from opvet.source.blocks import defines_functions
from opvet.source.heads import is_lambda
from opvet.source.lexer import Span
from opvet.source.lower import Lowering, Signature
from opvet.source.parsable import as_definition, with_plain_head
from opvet.source.syntax import EMPTY


def parse(text: str, body: int | None) -> tuple[Signature, list[Span]]:
    """The function whose body starts at `body`, or with None the prototype, and what was not understood."""
    if body == 0 and text.startswith("{"):
        return _body_alone(text, 0)
    text = as_definition(text, has_body=body is not None)
    signature, errors = (None, []) if is_lambda(text) else _definition(text, body)
    if not body or (signature and not _in_head(errors, body)):
        return signature or Signature(None, (), EMPTY), errors
    if signature is None and defines_functions(text[body + 1 :]):
        return Signature(None, (), EMPTY), []  # a namespace or a class, behind a head that was not understood
    if plain := with_plain_head(text, body):
        second, fewer = _definition(plain, body)
        if second and (signature is None or _in_head(fewer, body) < _in_head(errors, body)):
            return second._replace(returns=signature.returns if signature else None), fewer
    if signature:
        return signature, errors
    signature, errors = _body_alone(text, body)
    has_parameters = "(" in text[:body]
    return signature, [(0, body), *errors] if has_parameters else errors


def _in_head(errors: list[Span], body: int) -> int:
    return sum(end - start for start, end in errors if start < body)


def _definition(text: str, body: int | None) -> tuple[Signature | None, list[Span]]:
    lowering = Lowering(text)
    if not (signature := lowering.function()) or not body:
        return signature, lowering.errors
    # After an error, or a macro that closes a brace, the parser's body can be only a part of the real one.
    missed = [(body, signature.body.start), (signature.body.end, len(text.rstrip("; \t\r\n")))]
    return signature, lowering.errors + [(start, end) for start, end in missed if start < end]


def _body_alone(text: str, body: int) -> tuple[Signature, list[Span]]:
    lowering = Lowering(" " * body + text[body:])
    return Signature(None, (), lowering.node(lowering.root)), lowering.errors
