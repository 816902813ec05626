"""What kind a file is, and how places in it are named. It loads no reader."""

from pathlib import PurePath

HEADINGS = "headings"
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
WORD = (".docx", ".docm")
DOCUMENTS = (".odt", ".rtf")
SLIDES = (".pptx", ".pptm")
_PLACES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(WORKBOOKS, ("sheet", "row")),
    **dict.fromkeys((*WORD, *DOCUMENTS), ("paragraph",)),
    **dict.fromkeys(SLIDES, ("slide",)),
    ".pdf": ("page",),
    ".mbox": ("message",),
    ".epub": ("chapter",),
    ".ipynb": ("cell",),
}


def kind_of(path: PurePath) -> str:
    """The suffix in lower case: ".pdf" for a.PDF and for a.pdf.gz."""
    return PurePath(path.name.lower().removesuffix(".gz")).suffix


def place_keys(source: str) -> tuple[str, ...]:
    """The metadata that says where in such a file a chunk is, if `line` does not."""
    return _PLACES.get(kind_of(PurePath(source)), ())
