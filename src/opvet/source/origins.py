"""Text that was put together from pieces of files, and the way back to them."""

from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple


class Origin(NamedTuple):
    """Where a character was written. Inside a macro's body, `use` is the offset of the outermost call."""

    path: str
    offset: int
    use: int = -1


Piece = tuple[str, Origin]


class MappedText:
    __slots__ = ("origins", "starts", "text")

    def __init__(self, pieces: Iterable[Piece]) -> None:
        self.starts: list[int] = []
        self.origins: list[Origin] = []
        texts, length = [], 0
        for text, origin in pieces:
            self.starts.append(length)
            self.origins.append(origin)
            texts.append(text)
            length += len(text)
        self.text = "".join(texts)

    def origin(self, position: int) -> Origin:
        index = bisect_right(self.starts, position) - 1
        path, offset, use = self.origins[index]
        return Origin(path, offset + position - self.starts[index], use)

    def position(self, offset: int) -> int | None:
        """Where the character at an offset of the file stands, unless a macro took it away."""
        ends = [*self.starts[1:], len(self.text)]
        for start, end, origin in zip(self.starts, ends, self.origins, strict=True):
            if origin.use < 0 and 0 <= offset - origin.offset < end - start:
                return start + offset - origin.offset
        return None

    def pieces(self, start: int = 0, end: int | None = None) -> list[Piece]:
        end = len(self.text) if end is None else end
        result = []
        index = bisect_right(self.starts, start)
        while start < end:
            stop = min(end, self.starts[index]) if index < len(self.starts) else end
            if stop > start:
                result.append((self.text[start:stop], self.origin(start)))
            start, index = stop, index + 1
        return result
