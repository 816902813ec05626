"""Reads source code a statement at a time, each with the class and function that it lies in.

Tree-sitter's grammars give their fields the same names, so one walk serves all of them: a
definition is a node with a `name` and a `body`.
"""

import importlib
import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from tree_sitter import Language, Node, Parser

from hybrid_retriever.files import generated
from hybrid_retriever.files.blocks import Block, Part, paragraphs, shorten
from hybrid_retriever.files.loading import File
from hybrid_retriever.files.packed import without_packed_data

# Each suffix's grammar: its module, and the function there that loads it.
_GRAMMARS = {
    suffix: (f"tree_sitter_{module}", function)
    for module, function, suffixes in [
        ("python", "language", ".py .pyi .pyw"),
        ("javascript", "language", ".js .jsx .mjs .cjs"),
        ("typescript", "language_typescript", ".ts .mts .cts"),
        ("typescript", "language_tsx", ".tsx"),
        ("java", "language", ".java"),
        ("go", "language", ".go"),
        ("rust", "language", ".rs"),
        ("c", "language", ".c"),
        ("cpp", "language", ".h .cc .cpp .cxx .hh .hpp .hxx"),
        ("c_sharp", "language", ".cs"),
    ]
    for suffix in suffixes.split()
}
# A syntax tree takes many times the memory of its text.
_LONGEST_PARSED = 10 * 2**20
# Nodes that only put decorators or keywords around their last child.
_WRAPPERS = frozenset(
    "decorated_definition export_statement template_declaration ambient_declaration".split()
)
# Statements that are a definition if their only child is one.
_STATEMENTS = frozenset(
    "lexical_declaration variable_declaration type_declaration expression_statement".split()
)
_FUNCTION = re.compile(r"function|method|constructor|destructor|operator|property_declaration")
_TYPE = re.compile(r"class|struct|interface|enum|union|trait|impl_item|record|annotation_type")
_PREAMBLE = re.compile(r"comment|decorator|attribute_item")


class _Cut(NamedTuple):
    """A line that starts with a node, so that a block can start there."""

    depth: int
    scope: tuple[str, ...]


def read(file: File) -> Iterator[Part]:
    """Text in a language without a grammar here is cut at blank lines."""
    text = without_packed_data(file.text())
    generated.check_code(file, text)
    if file.kind in _GRAMMARS and len(text) <= _LONGEST_PARSED:
        yield Part(_blocks(text, _language(*_GRAMMARS[file.kind])))
    else:
        yield Part(paragraphs(text))


@cache
def _language(module: str, function: str) -> Language:
    return Language(getattr(importlib.import_module(module), function)())


def _blocks(text: str, language: Language) -> Iterator[Block]:
    """Every line is in a block, whatever the parser made of it."""
    lines = text.split("\n")
    tree = Parser(language).parse(text.encode(errors="replace"))
    cuts = {0: _Cut(0, ())} | _cuts(tree.root_node, lines)
    gap = ""
    for start, end in pairwise([*sorted(cuts), len(lines)]):
        source = "\n".join(lines[start:end]) + "\n"
        body, (depth, scope) = source.rstrip(), cuts[start]
        yield Block(body, {"line": start + 1}, scope=scope, gap=gap, depth=depth)
        gap = source[len(body) :]


def _cuts(root: Node, lines: list[str]) -> dict[int, _Cut]:
    """By line, counted from 0. The outermost node that starts a line decides."""
    indents = [len(line) - len(line.lstrip()) for line in lines]
    cuts: dict[int, _Cut] = {}
    waiting: list[tuple[Node, _Cut, bool]] = [(root, _Cut(0, ()), False)]
    while waiting:
        parent, (depth, scope), in_function = waiting.pop()
        preamble: list[int] = []  # the lines of the comments and decorators just above
        last_row = -1
        for child in _children(parent):
            (row, column), (end_row, end_column) = child.start_point, child.end_point
            if row > last_row + 1:
                preamble = []
            last_row = end_row - (end_column == 0)
            starts_line = column <= indents[row] and bool(lines[row].strip())
            rows = [row] if starts_line and row not in cuts else []
            if _PREAMBLE.search(child.type):
                cuts |= dict.fromkeys(rows, _Cut(depth + bool(preamble), scope))
                preamble += rows
                continue
            names, node, is_function = (not in_function and _definition(child)) or (
                (),
                child,
                False,
            )
            own = scope + names
            for at, start in enumerate(preamble + rows):
                cuts[start] = _Cut(depth + bool(at), own)
            preamble = []
            if last_row > row:
                waiting.append((node, _Cut(depth + 2, own), in_function or is_function))
    return cuts


def _children(node: Node) -> Iterator[Node]:
    """A body without braces starts with its first statement, which must get that line."""
    for child in node.children:
        is_body = child.type == "statement_list" or (child.type == "block" != node.type)
        yield from _children(child) if is_body else [child]


def _definition(node: Node) -> tuple[tuple[str, ...], Node, bool] | None:
    """For a definition: its names, its node without wrappers, and whether it is a function."""
    while node.named_child_count and (
        node.type in _WRAPPERS or (node.type in _STATEMENTS and node.named_child_count == 1)
    ):
        node = node.named_children[-1]
    field = node.child_by_field_name
    if node.type in ("type_spec", "type_definition", "macro_definition"):
        return _names(field("name") or field("declarator")), node, False
    # In `const add = (a, b) => a + b`, the name and the body lie in two nodes.
    value = None if field("body") else field("value") or field("right")
    defined = value or node
    is_function = bool(_FUNCTION.search(defined.type))
    if not (is_function or _TYPE.search(defined.type)):
        return None
    if not (defined.child_by_field_name("body") or field("accessors")):
        return None
    fields = ("name", "key", "left", "property") if value else ("name", "declarator", "type")
    names = _names(next(filter(None, map(field, fields)), None))
    if receiver := field("receiver"):  # Go names a method's type there
        names = tuple(re.findall(r"(\w+)(?:\[.*\])?\s*\)$", _text(receiver))) + names
    return (names, node, is_function) if names else None


def _names(node: Node | None) -> tuple[str, ...]:
    """C buries a name under its pointers and parameters, and C++ puts the class before it."""
    while node and node.type.endswith("declarator") and node.named_child_count:
        node = node.child_by_field_name("declarator") or node.named_children[0]
    if node and node.type == "generic_type":
        node = node.named_children[0]
    return tuple(shorten(name) for name in _text(node).split("::") if name) if node else ()


def _text(node: Node) -> str:
    return " ".join((node.text or b"").decode(errors="replace").split())
