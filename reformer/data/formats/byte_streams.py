"""Files as plain runs of bytes: decompressed, or with the headers between their pieces taken out."""

import bz2
import gzip
import io
import itertools
import lzma
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path, PurePath
from typing import IO, Any

COMPRESSED: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}

OpenFile = Callable[[], AbstractContextManager[IO[bytes]]]
Piece = tuple[int, int]  # offset and size


def plain_name(path: PurePath) -> str:
    """A file's name without the suffix of its compression."""
    return path.stem if path.suffix.lower() in COMPRESSED else path.name


def open_plain(path: Path) -> IO[bytes]:
    return COMPRESSED.get(path.suffix.lower(), open)(path, "rb")


def joined(open_file: OpenFile, pieces: Sequence[Piece]) -> OpenFile:
    """A file that holds only `pieces` of another, end to end."""

    @contextmanager
    def opened() -> Iterator[IO[bytes]]:
        with open_file() as file:
            yield io.BufferedReader(_Joined(file, pieces))

    return opened


class _Joined(io.RawIOBase):
    def __init__(self, file: IO[bytes], pieces: Sequence[Piece]) -> None:
        self.file, self.pieces, self.position = file, pieces, 0
        self.ends = list(itertools.accumulate(size for _, size in pieces))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.ends[-1])[whence]
        return self.position

    def readinto(self, buffer: Any) -> int:
        index = bisect_right(self.ends, self.position)
        if index == len(self.pieces):
            return 0
        left = self.ends[index] - self.position
        self.file.seek(sum(self.pieces[index]) - left)
        data = self.file.read(min(left, len(buffer)))
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)
