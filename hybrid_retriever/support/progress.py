"""A progress bar for long work."""

import sys
from typing import Any


def progress(total: int, what: str, unit: str = "doc") -> Any:
    """Return a bar that shows after a second, in a terminal or a notebook but not in a log."""
    from tqdm import tqdm

    hidden = False if "ipykernel" in sys.modules else None
    return tqdm(total=total, desc=what, unit=unit, delay=1, leave=False, disable=hidden)
