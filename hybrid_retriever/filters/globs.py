"""Matches paths with globs, as `PurePath.full_match` does, in time that no pattern can blow up."""

from fnmatch import fnmatchcase

_MOST_ALTERNATIVES = 256


def alternatives(pattern: str) -> list[str]:
    """Expand a pattern's braces: `*.{md,txt}` is `*.md` and `*.txt`."""
    import bracex

    try:
        return bracex.expand(pattern, keep_escapes=True, limit=_MOST_ALTERNATIVES) or [pattern]
    except bracex.ExpansionLimitException, RecursionError:
        raise ValueError(
            f"The braces in {pattern!r:.80} stand for over {_MOST_ALTERNATIVES} patterns."
        ) from None


def segments(path: str) -> tuple[str, ...]:
    """Split a path at either kind of slash, so that one written on Windows matches too."""
    return tuple(name for name in path.replace("\\", "/").split("/") if name != ".")


def matches(pattern: tuple[str, ...], path: tuple[str, ...]) -> bool:
    """Whether the pattern's segments match all of the path's."""
    reached = {0}
    for at, part in enumerate(pattern, 1):
        if part != "**":
            reached = {n + 1 for n in reached if n < len(path) and fnmatchcase(path[n], part)}
        else:  # A final `**` matches what is inside a folder, and not the folder itself.
            reached = set(range(min(reached) + (at == len(pattern)), len(path) + 1))
        if not reached:
            return False
    return len(path) in reached
