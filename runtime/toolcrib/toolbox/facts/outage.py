"""What a call is told when the ledger cannot answer."""

import math
from types import TracebackType

from toolcrib.clients.ledger import DataLost
from toolcrib.core.errors import RedisUnavailable
from toolcrib.core.reasons import Reason
from toolcrib.core.result import unavailable


class NeverGuessing:
    """A context in which a failure of the ledger becomes a Halt. `what` is "memory" or "a budget"."""

    def __init__(self, what: str) -> None:
        self._what = what

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, RedisUnavailable):  # Its text holds an address, which is not for the model.
            raise unavailable(
                Reason.REDIS, f"A policy on this call uses {self._what}, and Redis cannot be used."
            ) from None
        if isinstance(error, DataLost):
            hours = math.ceil(error.args[0] / 3600)
            cause = (
                f"A policy on this call uses {self._what}, and Redis has lost its data. That stops the call for up to "
                f"{hours} h more, or until an administrator runs `toolcrib accept-loss`."
            )
            raise unavailable(Reason.REDIS_DATA_LOST, cause) from None
