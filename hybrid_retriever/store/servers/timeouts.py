"""Time-outs for Chroma's HTTP client, which would otherwise wait for ever."""

from collections.abc import Mapping
from typing import Any

from hybrid_retriever.store.chroma.collection import ChromaRows
from hybrid_retriever.support.background import start
from hybrid_retriever.types.errors import ServerError, StoreError


class TimedRows(ChromaRows):
    """A collection whose requests raise `ServerError` after `seconds`."""

    def __init__(self, collection: Any, quotas: Mapping[str, int] | None, seconds: float) -> None:
        super().__init__(collection, quotas)
        self._seconds = seconds

    def beside(self, name: str, space: str) -> TimedRows:
        """Return the `sibling` of this name, with the same quotas and time-out."""
        quotas = self.quotas and self.quotas._asdict()
        return TimedRows(self.sibling(name, space), quotas, self._seconds)

    def _send(self, method: Any, arguments: Mapping[str, Any]) -> Any:
        untimed = super()._send
        # A batch of thousands of vectors takes its time on a healthy server too.
        seconds = self._seconds * (1 + len(arguments.get("ids") or ()) // 500)
        try:
            return start(lambda: untimed(method, arguments)).result(seconds)
        except TimeoutError:
            raise ServerError(f"The Chroma server did not answer within {seconds:g} s.") from None
        except StoreError as error:
            raise ServerError(str(error)) from error.__cause__
