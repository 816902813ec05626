"""A file's bytes, within the limits of size, and its text."""

from __future__ import annotations

import codecs
import gzip
import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from hybrid_retriever.files.kinds import kind_of

MAX_FILE_BYTES = 200 * 2**20
MAX_UNPACKED_BYTES = 500 * 2**20
_SNIFFED_BYTES = 8000


@dataclass
class File:
    kind: str
    data: bytes
    notes: list[str] = field(default_factory=list)
    """What a reader had to assume or leave out, for the user to check."""

    def text(self) -> str:
        """Decoded by its byte-order mark or its look, with every line ending in a line feed."""
        import chardetng_py
        import webencodings

        # It gives Python's name for Thai, and the web's name for every other encoding.
        guess = chardetng_py.detect(self.data, allow_utf8=True).replace("cp874", "windows-874")
        text, encoding = webencodings.decode(self.data, guess)
        unicode, zeros = encoding.name.startswith("utf-"), text.rstrip("\0").count("\0")
        if zeros > (len(text) // 8 if unicode else 0):  # logs and exports can hold a stray one
            raise ValueError("it is binary, UTF-32, or UTF-16 with no mark; save text as UTF-8")
        if not unicode:
            self.notes.append(f"not UTF-8, so it was read as {encoding.name}")
        return io.StringIO(text.replace("\0", " "), newline=None).read()

    def archive(self) -> io.BytesIO:
        """The bytes of an office file, once it is known what they unpack to."""
        if zipfile.is_zipfile(stream := io.BytesIO(self.data)):
            with zipfile.ZipFile(stream) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                    raise ValueError(f"it unpacks to more than {MAX_UNPACKED_BYTES >> 20} MB")
                if damaged := archive.testzip():  # so also if it understates a size
                    raise ValueError(f"{damaged} in it is damaged")
        return io.BytesIO(self.data)


def load(path: Path) -> File:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"larger than {MAX_FILE_BYTES >> 20} MB")
    if len(data := _start(path, MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
        raise ValueError(f"it unpacks to more than {MAX_FILE_BYTES >> 20} MB")
    return File(kind_of(path), data)


def is_binary(path: Path) -> bool:
    """By git's rule, a zero byte near the start, unless a mark there says that it is UTF-16."""
    start = _start(path, _SNIFFED_BYTES)
    return b"\0" in start and not start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def _start(path: Path, size: int) -> bytes:
    with path.open("rb") as stream:
        if path.suffix.lower() != ".gz":
            return stream.read(size)
        with parsing("gzip file"):
            return gzip.GzipFile(fileobj=stream).read(size)


@contextmanager
def parsing(what: str) -> Iterator[None]:
    """A library that is given a damaged file can raise almost anything."""
    try:
        yield
    except ImportError:
        raise
    except Exception as error:
        raise ValueError(f"not a readable {what} ({str(error)[:200] or repr(error)})") from error
