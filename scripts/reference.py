"""Writes the API reference with pdoc: python scripts/reference.py FOLDER"""

import sys
from importlib.metadata import version
from pathlib import Path

import pdoc

PACKAGES = (
    "hybrid_retriever",
    "langchain_hybrid_retriever",
    "llama_index.retrievers.hybrid_retriever",
)

# The adapters and the index share these with each other, and users have no need of them.
INTERNAL = ("request", "source")


def show_our_members(cls):
    """Lists what a class inherits from our private base classes as its own.

    pdoc would hide those members, and with them a retriever's `search` and `as_tool`. What comes
    from a framework is left to that framework's reference.
    """
    cls.own_members = [
        member
        for member in cls.members.values()
        if member.taken_from[0].startswith(PACKAGES)
        and not member.name.startswith("model_")
        and member.name not in INTERNAL
    ]
    cls.inherited_members = {}


def main(folder):
    pdoc.render.configure(
        docformat="google", footer_text=f"hybrid-retriever {version('hybrid-retriever')}"
    )
    for package in PACKAGES:
        module = pdoc.doc.Module.from_name(package)
        # The classes that a user starts from, such as HybridIndex, go first.
        names = sorted(module.members, key=lambda name: not name.startswith("Hybrid"))
        module.members = {name: module.members[name] for name in names}
        for member in module.members.values():
            if isinstance(member, pdoc.doc.Class):
                show_our_members(member)
    pdoc.pdoc(*PACKAGES, output_directory=Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
