"""Reads a file's bytes within the size limits, and decodes them as text."""

import codecs
import gzip
import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hybrid_retriever.types.places import suffix_of

MAX_FILE_BYTES = 200 * 2**20
MAX_UNPACKED_BYTES = 500 * 2**20
_SNIFFED_BYTES = 8000
# How a page, a style sheet, and a script in its first two lines (PEP 263) declare an encoding.
_DECLARES_ENCODING = re.compile(
    rb"(?i)(?:<(?:meta|\?xml)[^>]+(?:charset|encoding) ?= ?|\A@charset "
    rb"|\A(?:.*\n)?[ \t]*#.*coding[:=] ?)[\"']?(?!utf)\w"
)


class UnwantedError(ValueError):
    """The file should not be indexed, so its chunks are dropped. Other errors keep them."""


class CredentialsError(UnwantedError):
    """A file is left out because it holds keys or passwords."""


def is_failure(reason: str | Exception) -> bool:
    """Whether a reason to skip a path means that it cannot be read now, and keeps its chunks."""
    return isinstance(reason, Exception) and not isinstance(reason, UnwantedError)


@dataclass
class File:
    """A file's bytes, after any gzip is unpacked."""

    kind: str
    """The suffix in lower case, such as ".pdf", which chooses the reader."""
    data: bytes
    name: str = ""
    notes: list[str] = field(default_factory=list)
    """What a reader had to assume or leave out, for the user to check."""

    def text(self) -> str:
        """Decodes the bytes by their byte-order mark, declaration or a guess, with LF line ends."""
        import chardet

        # Rare encodings would spoil a guess, so only a file that declares one can get it.
        eras, whole = chardet.EncodingEra, max(len(self.data), 1)
        era = eras.ALL if _DECLARES_ENCODING.search(self.data, 0, 4096) else eras.MODERN_WEB
        guess = chardet.detect(self.data, encoding_era=era, max_bytes=whole, prefer_superset=True)
        # chardet also gives up on ASCII with many control codes, such as an export's separators.
        if guess["encoding"] is None and not (self.data.isascii() and b"\0" not in self.data):
            raise ValueError("it is binary, not text")
        encoding = codecs.lookup(guess["encoding"] or "ascii").name
        text = self.data.decode(encoding, "replace")
        if not (encoding.startswith("utf-") or self.data.isascii()):
            self.notes.append(f"not UTF-8, so it was read as {encoding}")
        return io.StringIO(text.replace("\0", " "), newline=None).read()

    def archive(self) -> io.BytesIO:
        """Returns the bytes as a stream, after checking that a zip is whole and not too large."""
        if zipfile.is_zipfile(stream := io.BytesIO(self.data)):
            with zipfile.ZipFile(stream) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                    raise ValueError(f"it unpacks to more than {MAX_UNPACKED_BYTES >> 20} MB")
                if damaged := archive.testzip():  # This also catches an understated size.
                    raise ValueError(f"{damaged} in it is damaged")
        return io.BytesIO(self.data)


def xml_member(archive: zipfile.ZipFile, name: str) -> Any:
    """Parses an XML file in an archive, without expanding or fetching any entity."""
    from lxml import etree

    parser = etree.XMLParser(resolve_entities=False, no_network=True, huge_tree=True)
    return etree.fromstring(archive.read(name), parser)


def load(path: Path) -> File:
    """Reads a file, and unpacks it if it is gzipped. Raises ValueError if it is too large."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"larger than {MAX_FILE_BYTES >> 20} MB")
    # A read with a limit reserves that much memory, so only a gzip of unknown size gets one.
    data = _start(path, MAX_FILE_BYTES + 1) if _is_gzip(path) else path.read_bytes()
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"it unpacks to more than {MAX_FILE_BYTES >> 20} MB")
    return File(suffix_of(path.name), data, path.name)


def is_binary(path: Path) -> bool:
    """Whether a file has a zero byte near its start, which is git's test, and is not UTF-16."""
    start = _start(path, _SNIFFED_BYTES)
    return b"\0" in start and not start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def _is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _start(path: Path, size: int) -> bytes:
    with path.open("rb") as stream:
        if not _is_gzip(path):
            return stream.read(size)
        with parsing("gzip file"):
            return gzip.GzipFile(fileobj=stream).read(size)


@contextmanager
def parsing(what: str) -> Iterator[None]:
    """Turns whatever a parsing library raises for a damaged file into a ValueError."""
    try:
        yield
    except ImportError:
        raise
    except BaseException as error:
        # A panic in a Rust library is no Exception, and its class cannot be imported.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise ValueError(f"not a readable {what} ({str(error)[:200] or repr(error)})") from error
