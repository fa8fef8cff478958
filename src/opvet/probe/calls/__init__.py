"""Recorded calls, in the line format of the PaddleAPITest project."""

from opvet.probe.calls.parser import parse_line
from opvet.probe.calls.reader import BadLine, CallLine, read_calls
from opvet.probe.calls.values import with_valid_values
from opvet.probe.calls.writer import format_call

__all__ = ["BadLine", "CallLine", "format_call", "parse_line", "read_calls", "with_valid_values"]
