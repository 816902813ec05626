"""Reads mail: one message in an .eml file, or many in an .mbox."""

import email
import email.policy
import re
from collections.abc import Iterator
from email.message import EmailMessage
from encodings import search_function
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
    return _parts(list(zip(unescaped, places, strict=True)), file.notes)


def _parts(messages: list[tuple[bytes, Place]], notes: list[str]) -> Iterator[Part]:
    attachments: list[str] = []
    for data, place in messages:
        with parsing("message"):
            mail = email.message_from_bytes(data, policy=email.policy.default)
            if not mail.keys():
                raise ValueError("it has no headers")
            subject, metadata = _header(mail, "Subject"), _metadata(mail)
            blocks = [heading(subject, 1, {}), *_blocks(mail, attachments)]
        yield Part(numbered(blocks, place), metadata)
    if attachments:
        notes.append(f"attachments were left out: {len(attachments):,}, from {attachments[0]!r}")


def _header(mail: EmailMessage, name: str) -> str:
    """Returns a header as text. The parser gives raw UTF-8 in it as escaped bytes."""
    text = str(mail.get(name, "")).encode(errors="surrogateescape").decode(errors="replace")
    return " ".join(text.split())


def _metadata(mail: EmailMessage) -> dict[str, Any]:
    headers = {"title": "Subject", "from": "From", "to": "To", "cc": "Cc"}
    metadata = {key: text for key, name in headers.items() if (text := _header(mail, name))}
    if sent := getattr(mail["Date"], "datetime", None):
        metadata["date"] = sent.isoformat()
    return metadata


def _blocks(mail: EmailMessage, attachments: list[str]) -> Iterator[Block]:
    shown = (f"{name}: {shorten(text)}" for name in _SHOWN_HEADERS if (text := _header(mail, name)))
    yield Block("\n".join(shown), {}, leads=True)
    yield from _content(mail, attachments)


def _content(part: Any, attachments: list[str]) -> Iterator[Block]:
    kind = part.get_content_type()
    if kind == "message/rfc822":
        forwarded = part.get_content()
        yield Block(_header(forwarded, "Subject"), {}, leads=True)
        yield from _blocks(forwarded, attachments)
    elif kind == "multipart/alternative" and part.is_multipart():
        # The longest alternative is read, as the plain one may only say to open the HTML one.
        forms = [list(_content(form, attachments)) for form in part.iter_parts()]
        yield from max(reversed(forms), key=_word_count, default=[])
    elif part.is_multipart():
        for inner in part.get_payload():
            yield from _content(inner, attachments)
    elif kind == "text/html" and not part.is_attachment():
        yield from html.visible(html.parse(_text(part)))
    elif kind == "text/plain" and not part.is_attachment():
        yield from paragraphs(strip_base64(_text(part)))
    elif name := part.get_filename():
        attachments.append(name)
        yield Block(f"Attachment: {name}", {})


def _word_count(blocks: list[Block]) -> int:
    return sum(len(block.text.split()) for block in blocks)


def _text(part: Any) -> str:
    """Decodes a part. If its character set is missing or unknown, it is guessed as a file's is."""
    if part.get_content_charset() and search_function(part.get_content_charset()):
        return "\n".join(part.get_content().splitlines())
    return File("", part.get_payload(decode=True)).text()
