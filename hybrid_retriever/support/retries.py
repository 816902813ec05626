"""Repeats a call after a transient error."""

from collections.abc import Callable


def retrying[T](work: Callable[[], T], is_transient: Callable[[BaseException], bool]) -> T:
    """Call `work` up to six times, over about three seconds."""
    import tenacity

    waits, stop = tenacity.wait_exponential(0.1), tenacity.stop_after_attempt(6)
    retry = tenacity.retry_if_exception(is_transient)
    return tenacity.Retrying(wait=waits, stop=stop, retry=retry, reraise=True)(work)
