"""Reads a chat's earlier turns, in whatever form a framework keeps them."""

from collections.abc import Iterable, Mapping, Reversible
from itertools import islice

from hybrid_retriever.support.checks import check_text

_TURNS, _CHARACTERS, _MESSAGES = 3, 500, 100
_USER = ("user", "human")
_FORMS = 'a text, a {"role": ..., "content": ...} dict, or a LangChain or LlamaIndex message'


def user_turns(history: object) -> tuple[str, ...]:
    """The start of the user's last few turns, oldest first. One more than is used is kept, since
    some callers put the query itself last.
    """
    if isinstance(history, str | bytes | Mapping) or not isinstance(history, Iterable):
        raise TypeError(f"history must be a list of turns, each {_FORMS}.")
    latest = reversed(history if isinstance(history, Reversible) else list(history))
    said = (text[:_CHARACTERS].strip() for text in map(_said_by_user, islice(latest, _MESSAGES)))
    turns = [
        check_text(text, "A turn", _CHARACTERS) for text in islice(filter(None, said), _TURNS + 1)
    ]
    return tuple(turns[::-1])


def joined(turns: tuple[str, ...], query: str) -> str | None:
    """The query after the turns before it, or None if there are none."""
    earlier = turns[:-1] if turns[-1:] == (query[:_CHARACTERS].strip(),) else turns
    return "\n".join([*earlier[-_TURNS:], query]) if earlier else None


def _said_by_user(message: object) -> str:
    """The text of a user's message. It is empty for anyone else's."""
    if isinstance(message, str):
        return message
    if isinstance(message, tuple | list) and len(message) == 2:
        role, content = message
    else:
        role, content = (
            _field(message, "role") or _field(message, "type"),
            _field(message, "content"),
        )
    if not isinstance(role, str):
        raise TypeError(f"A turn of history must be {_FORMS}, not {message!r:.80}.")
    if not role.lower().startswith(_USER):
        return ""
    if content is None or isinstance(content, str):
        return content or ""
    if not isinstance(content, list):
        raise TypeError(f"A turn's content must be a text or a list of parts, not {content!r:.80}.")
    parts = (part if isinstance(part, str) else _field(part, "text") for part in content)
    return " ".join(part for part in parts if isinstance(part, str))


def _field(message: object, name: str) -> object:
    return message.get(name) if isinstance(message, Mapping) else getattr(message, name, None)
