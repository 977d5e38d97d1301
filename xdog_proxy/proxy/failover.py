"""Which of an alias's models to try, and when to move on to the next."""

import time

from xdog_proxy.errors import ProviderError, XdogError
from xdog_proxy.wire.headers import retry_after

_USUAL_SECONDS = 30
_LONGEST_SECONDS = 24 * 3600


def is_outage(error: XdogError) -> bool:
    """Whether another model might do better. A refused request would only be refused again."""
    status = error.status_code
    return isinstance(error, ProviderError) and (status == 429 or status >= 500)


def is_final(error: XdogError) -> bool:
    """An upstream has refused the request itself, so no other model is asked."""
    return isinstance(error, ProviderError) and not is_outage(error)


def tells_more(error: XdogError) -> bool:
    """What an upstream said outranks earlier failures. That a model was unfit to ask does not."""
    return isinstance(error, ProviderError)


def replicas_of_first(names: list[str]) -> list[str]:
    """Those with the first one's model id. Vectors from two models cannot be compared."""
    model_id = names[0].rpartition("/")[2]
    return [name for name in names if name.rpartition("/")[2] == model_id]


class CoolDowns:
    def __init__(self) -> None:
        self._until: dict[str, float] = {}

    def start(self, name: str, error: XdogError) -> None:
        now, asked = time.time(), retry_after(error.headers)
        self._until = {other: until for other, until in self._until.items() if until > now}
        self._until[name] = now + min(_USUAL_SECONDS if asked is None else asked, _LONGEST_SECONDS)

    def end(self, name: str) -> None:
        self._until.pop(name, None)

    def sort(self, names: list[str]) -> tuple[list[str], list[str]]:
        """Those that are ready, in order; and those that are cooling, the closest to done first."""
        if len(names) == 1 or not self._until:
            return names, []
        now = time.time()
        cooling = [name for name in names if self._until.get(name, 0) > now]
        ready = [name for name in names if name not in cooling]
        return ready, sorted(cooling, key=self._until.__getitem__)
