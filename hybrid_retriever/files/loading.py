"""A file's bytes, within the limits of size, and its text."""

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
_DECLARES_ENCODING = re.compile(
    rb"(?i)<(?:meta|\?xml)[^>]+(?:charset|encoding) ?= ?[\"']?(?!utf)\w"
)


class UnwantedError(ValueError):
    """A file is left out for what it is. After any other error, it keeps the chunks that it had."""


class CredentialsError(UnwantedError):
    """A file is left out because it holds keys or passwords."""


def is_failure(reason: str | Exception) -> bool:
    """Whether a path was skipped because it cannot be read now, and so keeps its chunks."""
    return isinstance(reason, Exception) and not isinstance(reason, UnwantedError)


@dataclass
class File:
    """A file's bytes, after any gzip is unpacked."""

    kind: str
    data: bytes
    name: str = ""
    notes: list[str] = field(default_factory=list)
    """What a reader had to assume or leave out, for the user to check."""

    def text(self) -> str:
        """Decoded by its byte-order mark, its declaration or its look. Lines end in line feeds."""
        import chardet

        # Rare encodings would spoil a guess, so only a page that declares one can get it.
        eras, whole = chardet.EncodingEra, max(len(self.data), 1)
        era = eras.ALL if _DECLARES_ENCODING.search(self.data, 0, 4096) else eras.MODERN_WEB
        guess = chardet.detect(self.data, encoding_era=era, max_bytes=whole, prefer_superset=True)
        if guess["encoding"] is None:
            raise ValueError("it is binary, not text")
        encoding = codecs.lookup(guess["encoding"]).name
        text = self.data.decode(encoding, "replace")
        if not (encoding.startswith("utf-") or self.data.isascii()):
            self.notes.append(f"not UTF-8, so it was read as {encoding}")
        return io.StringIO(text.replace("\0", " "), newline=None).read()

    def archive(self) -> io.BytesIO:
        """The bytes of an office file or a book, once it is known what they unpack to."""
        if zipfile.is_zipfile(stream := io.BytesIO(self.data)):
            with zipfile.ZipFile(stream) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                    raise ValueError(f"it unpacks to more than {MAX_UNPACKED_BYTES >> 20} MB")
                if damaged := archive.testzip():  # so also if it understates a size
                    raise ValueError(f"{damaged} in it is damaged")
        return io.BytesIO(self.data)


def xml_member(archive: zipfile.ZipFile, name: str) -> Any:
    """The root of an XML file in an archive. No entity is expanded or fetched."""
    from lxml import etree

    parser = etree.XMLParser(resolve_entities=False, no_network=True, huge_tree=True)
    return etree.fromstring(archive.read(name), parser)


def load(path: Path) -> File:
    """Raises ValueError if it is too large."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"larger than {MAX_FILE_BYTES >> 20} MB")
    if len(data := _start(path, MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
        raise ValueError(f"it unpacks to more than {MAX_FILE_BYTES >> 20} MB")
    return File(suffix_of(path.name), data, path.name)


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
    except BaseException as error:
        # A panic in a Rust library is no Exception, and its class cannot be imported.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise ValueError(f"not a readable {what} ({str(error)[:200] or repr(error)})") from error
