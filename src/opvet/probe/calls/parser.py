"""One line of text to a call. The line is only ever matched against a grammar, never evaluated.

paddle.gather(Tensor([8, 2],"float32"), index=Tensor([3],"int64"), axis=0, )
"""

import keyword
import re
from typing import Any

from opvet.errors import OpvetError
from opvet.probe.model.call import DTYPES, Call, CurrentPlace, DType, TensorSpec

LONGEST_LINE = 2**18
DEEPEST_NESTING = 16
HIGHEST_RANK = 32
MOST_ELEMENTS = 2**63 - 1

_NAME = r"[A-Za-z_]\w*+"
_DECIMAL = r"(?:\d{1,400}+(?:\.\d*+)?|\.\d++)(?:[eE][-+]?\d++)?"
_SIZES = r"\[[\d\s,]*+\]"
_PLACE = r"Place\([\w:]++\)"
# What Paddle's tracer adds to a tensor. Only the strides say anything of the call.
_FACT = rf"place\s*+=\s*+{_PLACE}|is_contiguous\s*+=\s*+(?:True|False)|strides\s*+=\s*+{_SIZES}"
_API = re.compile(rf"\s*+(paddle(?:\.{_NAME})++)\s*+\(", re.ASCII)
_KEYWORD = re.compile(rf"({_NAME})\s*+=\s*+", re.ASCII)
_SPACE = re.compile(r"\s*+(,\s*+)?", re.ASCII)
_VALUE = re.compile(
    rf"""(?P<tensor>Tensor\(\s*+(?:(?P<sizes>{_SIZES})|paddle\.Size\((?P<wrapped>{_SIZES})\))
            \s*+,\s*+["'](?P<dtype>\w++)["']
            (?P<facts>(?:\s*+,\s*+(?:{_FACT}))*+)\s*+\))
      | (?P<place>{_PLACE})
      | (?P<complex>[-+]?{_DECIMAL}(?:[-+]{_DECIMAL})?j)
      | (?P<number>[-+]?(?:{_DECIMAL}|(?:math\.)?(?:inf|nan))(?![\w.]))
      | (?P<string>"[^"]*+"|'[^']*+')
      | (?P<type>(?:Dtype|VarType|type)\((?:numpy\.|paddle\.)?(?P<type_name>\w++)\))
      | (?P<constant>(?:None|True|False|Ellipsis)\b|\.\.\.)
      | (?P<group>(?:list)?\[|tuple\(|slice\(|complex\()""",
    re.ASCII | re.VERBOSE,
)
_CONSTANTS = {"None": None, "True": True, "False": False, "Ellipsis": ..., "...": ...}
# Paddle long called bfloat16 "uint16". The rest are Python's and NumPy's names.
_DTYPE_ALIASES = {
    "uint16": "bfloat16",
    "bool_": "bool",
    "int": "int64",
    "float": "float64",
    "complex": "complex128",
}


def parse_line(line: str) -> Call:
    """The call just as the line has it. Raises OpvetError, with the column, for anything else."""
    return parse_with_comment(line)[0]


def parse_with_comment(line: str) -> tuple[Call, str]:
    if len(line) > LONGEST_LINE:
        raise OpvetError(f"the line is over the limit of {LONGEST_LINE:,} characters")
    if not (api := _API.match(line)):
        raise OpvetError('expected a call such as paddle.abs(Tensor([2, 3],"float32"), )')
    if any(map(keyword.iskeyword, api[1].split("."))):
        raise OpvetError("no API has a Python keyword in its name")
    parser = _Parser(line, api.end())
    kwargs: dict[str, Any] = {}
    args = parser.items(")", 0, kwargs)
    if (rest := line[parser.position :].strip()) and not rest.startswith("#"):
        raise parser.error("expected the end of the line")
    return Call(api[1], tuple(args), kwargs), rest


class _Parser:
    def __init__(self, line: str, position: int) -> None:
        self.line = line
        self.position = position

    def error(self, problem: str) -> OpvetError:
        found = self.line[self.position : self.position + 24].rstrip()
        return OpvetError(f"column {self.position + 1}: {problem}, at {repr(found) if found else 'the end'}")

    def items(self, closer: str, depth: int, kwargs: dict[str, Any] | None = None) -> list[Any]:
        """Comma-separated values up to and including `closer`. Named ones go into `kwargs`."""
        if depth > DEEPEST_NESTING:
            raise self.error(f"nested deeper than the limit of {DEEPEST_NESTING}")
        values: list[Any] = []
        if self._skip_comma():
            raise self.error("expected a value before the comma")
        while not self.line.startswith(closer, self.position):
            if kwargs is not None and (named := _KEYWORD.match(self.line, self.position)):
                if named[1] in kwargs or keyword.iskeyword(named[1]):
                    raise self.error("a repeated or reserved argument name")
                self.position = named.end()
                kwargs[named[1]] = self._value(depth)
            elif kwargs:
                raise self.error(f"expected name=value or {closer!r}")
            else:
                values.append(self._value(depth))
            if not self._skip_comma() and not self.line.startswith(closer, self.position):
                raise self.error(f"expected ',' or {closer!r}")
        self.position += 1
        return values

    def _skip_comma(self) -> bool:
        found = _SPACE.match(self.line, self.position)
        assert found
        self.position = found.end()
        return bool(found[1])

    def _value(self, depth: int) -> Any:
        found = _VALUE.match(self.line, self.position)
        if not found:
            is_tensor = self.line.startswith("Tensor", self.position)
            raise self.error('expected Tensor([2, 3],"float32")' if is_tensor else "expected a value")
        if found.lastgroup == "group":
            return self._group(found[0], depth + 1)
        value = self._leaf(found)
        self.position = found.end()
        return value

    def _leaf(self, found: re.Match[str]) -> Any:
        text = found[0]
        match found.lastgroup:
            case "tensor":
                shape = self._shape(found["sizes"] or found["wrapped"])
                return TensorSpec(
                    shape, self._dtype(found["dtype"]), strides=self._strides(found["facts"], shape)
                )
            case "place":
                return CurrentPlace()
            case "number":
                return int(text) if text.lstrip("+-").isdigit() else float(text.replace("math.", ""))
            case "string":
                if not text.isprintable() or "\ufffd" in text:
                    raise self.error("a string has a control character or is not UTF-8")
                return text[1:-1]
            case "type":
                return DType(self._dtype(found["type_name"]))
            case "complex":
                return complex(text)
        return _CONSTANTS[text]

    def _group(self, opener: str, depth: int) -> Any:
        start = self.position
        self.position += len(opener)
        items = self.items("]" if opener.endswith("[") else ")", depth)
        if opener.endswith("["):
            return items
        if opener == "tuple(":
            return tuple(items)
        kinds = set(map(type, items))
        if opener == "slice(" and 1 <= len(items) <= 3 and kinds <= {int, type(None)}:
            return slice(*items)
        if opener == "complex(" and len(items) == 2 and kinds <= {int, float}:
            return complex(*(float(str(part)) for part in items))  # by text: a huge integer becomes inf
        self.position = start
        raise self.error("expected 1 to 3 integers or None" if opener == "slice(" else "expected two numbers")

    def _shape(self, text: str) -> tuple[int, ...]:
        sizes = [size.strip() for size in text[1:-1].split(",")]
        if not sizes[-1]:
            sizes.pop()
        if len(sizes) > HIGHEST_RANK:
            raise self.error(f"a tensor's rank is over the limit of {HIGHEST_RANK}")
        elements = 1
        for size in sizes:
            if not size.isdigit():
                raise self.error("expected a shape such as [2, 3]")
            if len(size) > 19 or (elements := elements * (int(size) or 1)) > MOST_ELEMENTS:
                raise self.error("a tensor's size is over the limit of 2^63 - 1")
        return tuple(map(int, sizes))

    def _strides(self, facts: str, shape: tuple[int, ...]) -> tuple[int, ...] | None:
        if not (found := re.search(_SIZES, facts)):
            return None
        words = found[0][1:-1].replace(",", " ").split()
        if len(words) != len(shape) or any(len(word) > 19 for word in words):
            raise self.error("expected one stride for each axis, each below 2^63")
        return tuple(map(int, words)) if 0 not in shape else None

    def _dtype(self, name: str) -> str:
        name = _DTYPE_ALIASES.get(name, name)
        if name not in DTYPES:
            raise self.error(f"the dtype {name[:24]} is not supported")
        return name
