"""Parses the YAML or TOML at the top of a Markdown file, keeping values as they were typed."""

import re
import tomllib
from datetime import date
from typing import Any

from hybrid_retriever.files.loading import parsing

_TAG = "tag:yaml.org,2002:"
# YAML 1.1 also reads `no` as False, `01234` as octal and `12:30` as 750.
_AS_MEANT = {
    f"{_TAG}bool": re.compile(r"(?i)true|false"),
    f"{_TAG}int": re.compile(r"-?(0|[1-9]\d{0,17})"),
    f"{_TAG}float": re.compile(r"-?(0|[1-9]\d*)?\.\d+([eE][-+]\d+)?"),
}
_LAST_ZERO = re.compile(r".*\.\d+0")
_VERSION = re.compile(r"(?i)(?<!con)version")
_AMOUNT = re.compile(r"(?i)price|cost|amount|fee|total|rate|rating|score|weight|lat|lon|lng")


def parse(fence: str, text: str) -> dict[str, Any]:
    """Parses TOML if the fence is `+++`, and otherwise YAML. Raises ValueError if it is broken."""
    import yaml

    with parsing("TOML table" if fence == "+++" else "YAML mapping"):
        if fence == "+++":
            return tomllib.loads(text)
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):
            raise ValueError("it has aliases, which can expand without limit")
        loader: Any = yaml.SafeLoader(text)
        if not isinstance(root := loader.get_single_node(), yaml.MappingNode):
            return {}
        _keep_as_typed(root, "")
        return {str(key): value for key, value in loader.construct_document(root).items()}


def _keep_as_typed(node: Any, key: str) -> None:
    """Marks as text each value that would lose its spelling as a number or a truth value."""
    if node.id == "mapping":
        for name, value in node.value:
            _keep_as_typed(name, "")
            _keep_as_typed(value, str(name.value))
    elif node.id == "sequence":
        for item in node.value:
            _keep_as_typed(item, key)
    elif node.tag == f"{_TAG}timestamp":
        try:
            date(*map(int, re.findall(r"\d+", node.value)[:3]))
        except ValueError:  # A placeholder such as 0000-00-00 must not cost the other fields.
            node.tag = f"{_TAG}str"
    elif node.tag in _AS_MEANT:
        is_float = node.tag == f"{_TAG}float"
        # 3.10 is not 3.1, unless it is an amount.
        ends_in_zero = _LAST_ZERO.fullmatch(node.value) and not _AMOUNT.search(key)
        is_version = is_float and (_VERSION.search(key) or ends_in_zero)
        if is_version or not _AS_MEANT[node.tag].fullmatch(node.value):
            node.tag = f"{_TAG}str"
