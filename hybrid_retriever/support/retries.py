"""Repeats a call while its error is one that passes."""

from collections.abc import Callable


def retrying[T](work: Callable[[], T], is_passing: Callable[[BaseException], bool]) -> T:
    """Up to six tries over about three seconds."""
    import tenacity

    waits, stop = tenacity.wait_exponential(0.1), tenacity.stop_after_attempt(6)
    retry = tenacity.retry_if_exception(is_passing)
    return tenacity.Retrying(wait=waits, stop=stop, retry=retry, reraise=True)(work)
