"""Reads mail: one message in an .eml file, or many in an .mbox."""

import email
import email.policy
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from email.message import EmailMessage
from typing import Any

from hybrid_retriever.files.blocks import Block, Part, Place, heading, numbered, paragraphs, shorten
from hybrid_retriever.files.loading import File, parsing
from hybrid_retriever.files.readers import html
from hybrid_retriever.files.readers.embedded_data import strip_base64

# The line that opens a message has a sender and a time, and a header follows it. Python's
# `mailbox` needs a path, and takes any line that starts with "From " for one.
_OPENING = re.compile(rb"(?m)^(?:\xef\xbb\xbf)?From \S+ [^\n]*\d:\d\d[^\n]*\n(?=[!-9;-~]+:)")
_ESCAPED_FROM = re.compile(rb"(?m)^>(?=>*From )")
_SHOWN_HEADERS = ("From", "To", "Cc", "Date")
_METADATA = {"Subject": "title", "From": "from", "To": "to", "Cc": "cc"}
# These are control characters in ISO 8859, and curly quotes, dashes and € in Windows' code pages.
_WINDOWS_ONLY = re.compile(r"[\x80-\x9f]")


def message(file: File) -> Iterator[Part]:
    """Reads an .eml file. The subject is the heading, and the other headers are metadata."""
    return _parts([(file.data.removeprefix(b"\xef\xbb\xbf").lstrip(), {})], file.notes)


def mailbox(file: File) -> Iterator[Part]:
    """Reads an .mbox file, and yields a part for each message."""
    before, *messages = _OPENING.split(file.data)
    if before.strip():
        raise ValueError('not a readable mailbox (it does not start with a "From " line)')
    places = ({"message": number} for number in range(1, len(messages) + 1))
    unescaped = (_ESCAPED_FROM.sub(b"", data) for data in messages)
    return _parts(zip(unescaped, places, strict=True), file.notes)


def _parts(messages: Iterable[tuple[bytes, Place]], notes: list[str]) -> Iterator[Part]:
    reader = _MessageReader()
    for data, place in messages:
        with parsing("message"):
            mail = email.message_from_bytes(data, policy=email.policy.default)
            if not mail.keys():
                raise ValueError("it has no headers")
            headers = reader.headers(mail)
            blocks = [heading(headers.get("Subject", ""), 1, {}), *reader.blocks(mail, headers)]
            metadata = {key: headers[name] for name, key in _METADATA.items() if name in headers}
            if sent := getattr(mail["Date"], "datetime", None):
                metadata["date"] = sent.isoformat()
        yield Part(numbered(blocks, place), metadata)
    notes += dict.fromkeys(reader.notes)
    if names := reader.attachments:
        notes.append(f"attachments were left out: {len(names):,}, from {names[0]!r}")


class _MessageReader:
    """Reads the messages of one file, and collects its attachments' names and its notes."""

    def __init__(self) -> None:
        self.attachments: list[str] = []
        self.notes: list[str] = []

    def headers(self, mail: EmailMessage) -> dict[str, str]:
        """Returns the headers that are indexed, without those that are blank."""
        found = {}
        for raw_name, raw in reversed(list(mail.raw_items())):
            if (name := raw_name.title()) in (*_SHOWN_HEADERS, "Subject"):
                # A header should be ASCII. One that is not is usually in the body's character set.
                charset = "ascii" if raw.isascii() else next(filter(None, mail.get_charsets()), "")
                text = self._decoded(raw.encode(errors="surrogateescape"), charset)
                found[name] = " ".join(mail.policy.header_fetch_parse(name, text).split())
        return {name: text for name, text in found.items() if text}

    def blocks(self, mail: EmailMessage, headers: dict[str, str]) -> Iterator[Block]:
        """Yields a message's sender, recipients and date, and then its body."""
        shown = (f"{name}: {shorten(headers[name])}" for name in _SHOWN_HEADERS if name in headers)
        yield Block("\n".join(shown), {}, leads=True)
        yield from self._content(mail)

    def _content(self, part: Any) -> Iterator[Block]:
        """Yields the blocks of a MIME part and of the parts inside it."""
        kind = part.get_content_type()
        if kind == "message/rfc822":
            headers = self.headers(forwarded := part.get_content())
            yield Block(headers.get("Subject", ""), {}, leads=True)
            yield from self.blocks(forwarded, headers)
        elif kind == "multipart/alternative" and part.is_multipart():
            # The longest alternative is read, as the plain one may only say to open the HTML one.
            forms = [list(self._content(form)) for form in part.iter_parts()]
            yield from max(reversed(forms), key=_word_count, default=[])
        elif part.is_multipart():
            for inner in part.get_payload():
                yield from self._content(inner)
        elif kind in ("text/html", "text/plain") and not part.is_attachment():
            text = self._decoded(part.get_payload(decode=True), part.get_content_charset(""))
            is_html = kind == "text/html"
            yield from html.visible(html.parse(text)) if is_html else paragraphs(strip_base64(text))
        elif name := part.get_filename():
            self.attachments.append(name)
            yield Block(f"Attachment: {name}", {})

    def _decoded(self, data: bytes, charset: str) -> str:
        """Decodes as declared. Mail programs often declare wrongly, and then it is guessed."""
        with suppress(LookupError, ValueError):
            if not _WINDOWS_ONLY.search(text := data.decode(charset)):
                return "\n".join(text.splitlines())
        return File("", data, notes=self.notes).text()


def _word_count(blocks: list[Block]) -> int:
    return sum(len(block.text.split()) for block in blocks)
