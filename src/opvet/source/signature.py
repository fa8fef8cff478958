"""Parse one function. Where the grammar fails on its head, less of the head is given to it."""

from opvet.source.lexer import Span
from opvet.source.lower import Lowering, Signature
from opvet.source.parsable import as_definition, with_plain_head
from opvet.source.syntax import EMPTY


def parse(text: str, body: int | None) -> tuple[Signature, list[Span]]:
    """The function whose body starts at `body`, or with None the prototype, and what was not understood."""
    if body == 0 and text.startswith("{"):
        return _body_alone(text, 0)
    text = as_definition(text, has_body=body is not None)
    is_lambda = text.startswith("[") and not text.startswith("[[")
    signature, errors = (None, []) if is_lambda else _definition(text)
    if not body:
        return signature or Signature(None, (), EMPTY), errors
    if (signature is None or _in_head(errors, body)) and (plain := with_plain_head(text, body)):
        second, fewer = _definition(plain)
        if second and (signature is None or _in_head(fewer, body) < _in_head(errors, body)):
            return second._replace(returns=signature and signature.returns), fewer
    if signature:
        return signature, errors
    signature, errors = _body_alone(text, body)
    return signature, [(0, body), *errors] if "(" in text[:body] else errors


def _in_head(errors: list[Span], body: int) -> int:
    return sum(end - start for start, end in errors if start < body)


def _definition(text: str) -> tuple[Signature | None, list[Span]]:
    lowering = Lowering(text)
    signature = lowering.function()
    end = len(text.rstrip("; \t\r\n"))
    if signature and signature.body.end < end:
        # A macro has closed the body early, and the parser takes the rest for code outside it.
        return signature, [*lowering.errors, (signature.body.end, end)]
    return signature, lowering.errors


def _body_alone(text: str, body: int) -> tuple[Signature, list[Span]]:
    lowering = Lowering(" " * body + text[body:])
    return Signature(None, (), lowering.node(lowering.root)), lowering.errors
