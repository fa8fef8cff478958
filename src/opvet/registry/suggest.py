"""The end of an error message about a misspelt name."""

import difflib
from collections.abc import Iterable


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """For example "; did you mean relu or relu6?", or "" when nothing is close."""
    spelled = {candidate.lower(): candidate for candidate in sorted(known)}
    close = difflib.get_close_matches(name.lower(), spelled, n=3)
    return f"; did you mean {' or '.join(spelled[match] for match in close)}?" if close else ""
