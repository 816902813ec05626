"""Reads EPUB books. Their chapters are XHTML, so the HTML reader does most of the work."""

import posixpath
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import unquote

from hybrid_retriever.files.blocks import Part, shorten
from hybrid_retriever.files.loading import File, parsing, xml_member
from hybrid_retriever.files.readers import html

_ENCRYPTION = "META-INF/encryption.xml"


def book(file: File) -> Iterator[Part]:
    """Yields a part for each chapter, in reading order, with the book's title as metadata."""
    with parsing("EPUB file"), zipfile.ZipFile(file.archive()) as archive:
        name = xml_member(archive, "META-INF/container.xml").find(".//{*}rootfile").get("full-path")
        package, folder = xml_member(archive, name), posixpath.dirname(name)
        title = shorten(" ".join(package.findtext(".//{*}title", "").split()))
        addresses = {item.get("id"): item.get("href") for item in package.iter("{*}item")}
        chapters = dict.fromkeys(
            posixpath.normpath(posixpath.join(folder, unquote(addresses[entry.get("idref")])))
            for entry in package.iter("{*}itemref")
        )
        if not _encrypted(archive).isdisjoint(chapters):
            raise ValueError("it is locked by DRM")
        pages = [File("", archive.read(chapter)) for chapter in chapters]
    for number, page in enumerate(pages, 1):
        blocks = html.visible(html.parse(page.text()))
        placed = [replace(block, place={**block.place, "chapter": number}) for block in blocks]
        yield Part(placed, {"title": title} if title else {})


def _encrypted(archive: zipfile.ZipFile) -> set[str]:
    """Returns the encrypted members. A book without DRM may still have encrypted fonts."""
    if _ENCRYPTION not in archive.namelist():
        return set()
    references = xml_member(archive, _ENCRYPTION).iter("{*}CipherReference")
    return {unquote(reference.get("URI", "")) for reference in references}
