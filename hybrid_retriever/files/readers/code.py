"""Reads source code as one block for each statement, with its enclosing class and function.

Tree-sitter's grammars give their fields the same names, so one tree walk serves all languages: a
definition is a node with a `name` and a `body`.
"""

import importlib
import math
import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from tree_sitter import Language, Node, Parser, Tree

from hybrid_retriever.files.blocks import Block, Part, paragraphs, shorten
from hybrid_retriever.files.loading import File
from hybrid_retriever.files.readers import generated
from hybrid_retriever.files.readers.embedded_data import strip_base64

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
# Python's grammar crashes the process at about 500 levels of indentation.
_MOST_INDENTS = 300
# A grammar may look far ahead at every line, as Python's does in a run of comments, which takes
# quadratic time. So it may read only this many bytes more than a few times the file's size.
_MOST_REREAD, _READ_BYTES = 2**26, 2**12
# In C++, a macro before a class's name makes the grammar take the class for a function.
_EXPORT_MACRO = re.compile(
    rb"\b(class|struct) +[A-Z][A-Z\d_]+ +(?=(?!final\b)\w+\s*(?:final\s*)?[:{])"
)
# Nodes that only put decorators or keywords around their last child.
_WRAPPERS = frozenset(
    "decorated_definition export_statement template_declaration ambient_declaration".split()
)
# Statements that are a definition if their only child is one.
_STATEMENTS = frozenset(
    "lexical_declaration variable_declaration type_declaration expression_statement".split()
)
_FUNCTION = re.compile(r"function|method|constructor|destructor|operator|property_declaration")
_TYPE = re.compile(
    r"class|struct(?!_expression)|interface|enum|union|trait|impl_item|record|annotation_type"
)
# Definitions that have a name but no `body` field.
_WITHOUT_BODY = ("type_spec", "type_definition", "type_alias_declaration", "macro_definition")
_PREAMBLE = re.compile(r"comment|decorator|attribute_item")


class _BlockStart(NamedTuple):
    """The nesting depth and scope of a line on which a syntax node, and so a block, starts."""

    depth: int
    scope: tuple[str, ...]


def read(file: File) -> Iterator[Part]:
    """Reads a source file. One in a language without a grammar here is cut at blank lines."""
    text = strip_base64(file.text())
    generated.check_code(file, text)
    tree = _parse(text, _language(*_GRAMMARS[file.kind])) if file.kind in _GRAMMARS else None
    yield Part(_blocks(text, tree) if tree else paragraphs(text))


@cache
def _language(module: str, function: str) -> Language:
    return Language(getattr(importlib.import_module(module), function)())


def _parse(text: str, language: Language) -> Tree | None:
    """Returns None for a text that would cost the parser too much memory or time."""
    if len(text) > _LONGEST_PARSED or len(set(re.findall(r"\n[^\S\n]*", text))) > _MOST_INDENTS:
        return None
    data = _EXPORT_MACRO.sub(rb"\1 ", text.encode(errors="replace"))
    allowed: float = 8 * len(data) + _MOST_REREAD

    def read(start: int, _: object) -> bytes:
        nonlocal allowed
        allowed -= _READ_BYTES
        return data[start : start + _READ_BYTES] if allowed > 0 else b""

    tree = Parser(language).parse(read)
    if allowed <= 0:
        return None
    allowed = math.inf  # A node's text is read through the same function.
    return tree


def _blocks(text: str, tree: Tree) -> Iterator[Block]:
    """Cuts the text into blocks. Every line is in one, even where the parser failed."""
    lines = text.split("\n")
    starts = {0: _BlockStart(0, ())} | _block_starts(tree.root_node, lines)
    gap = ""
    for start, end in pairwise([*sorted(starts), len(lines)]):
        source = "\n".join(lines[start:end]) + "\n"
        body, (depth, scope) = source.rstrip(), starts[start]
        yield Block(body, {"line": start + 1}, scope=scope, gap=gap, depth=depth)
        gap = source[len(body) :]


def _block_starts(root: Node, lines: list[str]) -> dict[int, _BlockStart]:
    """Finds the lines, counted from 0, that start a block. The outermost node on each decides."""
    indents = [len(line) - len(line.lstrip()) for line in lines]
    starts: dict[int, _BlockStart] = {}
    preambles: dict[int, list[int]] = {}  # for a line, those of the comments and decorators above
    waiting: list[tuple[Node, _BlockStart, bool]] = [(root, _BlockStart(0, ()), False)]
    while waiting:
        parent, (depth, scope), in_function = waiting.pop()
        preamble: list[int] = []
        last_row = -1
        for child in _children(parent):
            (row, column), (end_row, end_column) = child.start_point, child.end_point
            if row > last_row + 1:
                preamble = []
            last_row = end_row - (end_column == 0)
            starts_line = column <= indents[row] and bool(lines[row].strip())
            rows = [row] if starts_line and row not in starts else []
            if _PREAMBLE.search(child.type):
                starts |= dict.fromkeys(rows, _BlockStart(depth + bool(preamble), scope))
                preamble += rows
                continue
            definition = None if in_function else _definition(child)
            names, node, is_function = definition or ((), child, False)
            own = scope + names
            for at, start in enumerate(preamble + rows):
                starts[start] = _BlockStart(depth + bool(at), own)
            if rows:
                preambles[row] = preamble
            elif names and last_row > row and row in preambles:
                # A definition inside a statement, as in `memo(function Card() {`, takes over the
                # statement's line. Otherwise its signature would be cut from its body.
                for start in (*preambles[row], row):
                    starts[start] = starts[start]._replace(scope=own)
            preamble = []
            if last_row > row:
                waiting.append((node, _BlockStart(depth + 2, own), in_function or is_function))
    return starts


def _children(node: Node) -> Iterator[Node]:
    """Yields the children, with braceless bodies flattened so that each statement is seen."""
    for child in node.children:
        is_body = child.type == "statement_list" or (child.type == "block" != node.type)
        yield from _children(child) if is_body else [child]


def _definition(node: Node) -> tuple[tuple[str, ...], Node, bool] | None:
    """Returns a definition's names, its unwrapped node and whether it is a function, or None."""
    while node.named_child_count and (
        node.type in _WRAPPERS or (node.type in _STATEMENTS and node.named_child_count == 1)
    ):
        node = node.named_children[-1]
    field = node.child_by_field_name
    if node.type in _WITHOUT_BODY:
        return _names(field("name") or field("declarator")), node, False
    # In `const add = (a, b) => a + b`, the name and the body lie in two nodes.
    value = None if field("body") else field("value") or field("right")
    defined = value or node
    is_function = bool(_FUNCTION.search(defined.type))
    if not (is_function or _TYPE.search(defined.type)):
        return None
    if not (defined.child_by_field_name("body") or field("accessors")):
        return None
    fields = ("key", "left", "property") if value else ("declarator", "operator", "type")
    names = _names(next(filter(None, map(field, ("name", *fields))), None))
    # In Go, the receiver names the type that a method belongs to.
    if receiver := field("receiver"):
        names = tuple(re.findall(r"(\w+)(?:\[.*\])?\s*\)$", _text(receiver))) + names
    return (names, node, is_function) if names else None


def _names(node: Node | None) -> tuple[str, ...]:
    """Finds a name under C's pointers and parameters, and splits C++'s `Class::method`."""
    while node and node.type.endswith("declarator") and node.named_child_count:
        node = node.child_by_field_name("declarator") or node.named_children[0]
    while node and node.type in ("generic_type", "reference_type"):  # as in Rust's `&Till<T>`
        node = node.child_by_field_name("type") or node.named_children[0]
    names = re.split(r"::(?![^<>]{0,200}>)", _text(node)) if node else []  # not in `Box<std::any>`
    return tuple(shorten(name) for name in names if name)


def _text(node: Node) -> str:
    return " ".join((node.text or b"").decode(errors="replace").split())
