"""Reads an EPUB book. Its chapters are web pages, so terms and boxes are read as they are there."""

import posixpath
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import unquote

from hybrid_retriever.files import web
from hybrid_retriever.files.blocks import Part, shorten
from hybrid_retriever.files.loading import File, parsing, xml_member

_ENCRYPTION = "META-INF/encryption.xml"


def book(file: File) -> Iterator[Part]:
    """A part for each chapter, in reading order, with the book's title as metadata."""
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
        blocks = web.visible(web.parse(page.text()))
        placed = [replace(block, place={**block.place, "chapter": number}) for block in blocks]
        yield Part(placed, {"title": title} if title else {})


def _encrypted(archive: zipfile.ZipFile) -> set[str]:
    """A book that anyone can read may still have encrypted fonts."""
    if _ENCRYPTION not in archive.namelist():
        return set()
    references = xml_member(archive, _ENCRYPTION).iter("{*}CipherReference")
    return {unquote(reference.get("URI", "")) for reference in references}
