"""A timeout that is cheap to push back."""

import asyncio
from collections.abc import Callable


class Deadline:
    """Calls `expire` once the time given to `set` has passed.

    Streams move their deadline at every event. Moving it only writes a number: the loop's timer
    is left alone, and sets itself again if it turns out to have fired early.
    """

    __slots__ = ("_due", "_expire", "_loop", "_timer", "_timer_due")

    def __init__(self, loop: asyncio.AbstractEventLoop, expire: Callable[[], object]) -> None:
        self._loop = loop
        self._expire: Callable[[], object] | None = expire
        self._due: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = 0.0

    def set(self, seconds: float) -> None:
        self._due = due = self._loop.time() + seconds
        if self._timer is None or due < self._timer_due:
            self._arm(due)

    def clear(self) -> None:
        self._due = None

    def close(self) -> None:
        self._expire = None
        if self._timer is not None:
            self._timer.cancel()

    def _arm(self, due: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if self._expire is not None:
            self._timer_due = due
            self._timer = self._loop.call_at(due, self._check)

    def _check(self) -> None:
        self._timer = None
        if self._due is None or self._expire is None:
            return
        if self._due > self._timer_due:
            self._arm(self._due)
        else:
            self._due = None
            self._expire()
