"""Recognises other libraries' classes without importing them."""

from collections.abc import Collection
from inspect import isroutine


def stock_class(value: object, known: Collection[str], methods: Collection[str]) -> str | None:
    """Which of the `known` classes, each named as "package.Class", the value behaves as.

    None if it is of none, or if a method with one of `methods` in its name has been replaced.
    """
    added = [name for name, member in getattr(value, "__dict__", {}).items() if isroutine(member)]
    for cls in type(value).__mro__:
        if (name := f"{cls.__module__.partition('.')[0]}.{cls.__name__}") in known:
            replaced = any(hasattr(cls, a) and part in a for a in added for part in methods)
            return None if replaced else name
        added += vars(cls)
    return None
