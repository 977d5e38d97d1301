"""The connection pool: an httpx transport over httpcore connections.

The stock pool rescans every connection for every request, and has a ceiling. This one keeps a
stack of idle connections per origin, opens another whenever the stack is empty, and has no slots
to leak: a connection that is not handed back is simply closed. As a bare transport it keeps no
cookies and follows no redirects.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator

import httpcore
import httpx

from xdog_proxy.upstream.connection import Connection
from xdog_proxy.upstream.dialling import Dialler

_IDLE_SECONDS = 50

_Idle = deque[tuple[Connection, float]]


class Body(httpx.AsyncByteStream):
    """A response body, whose connection goes back to the pool if it is read to the end.

    From then on the socket may be another request's, so nothing here touches it any more.
    """

    def __init__(
        self, response: httpcore.Response, connection: Connection, idle: _Idle, timeout: float
    ) -> None:
        self._pieces = connection.body(timeout)
        self._response = response
        self._connection: Connection | None = connection
        self._idle = idle

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._pieces

    @property
    def is_whole(self) -> bool:
        """Nothing follows the piece that was last yielded."""
        return self._connection is None or self._connection.has_whole_body

    def give_up_after(self, seconds: float) -> None:
        if self._connection:
            self._connection.socket.give_up_after(seconds)

    async def aclose(self) -> None:
        if connection := self._connection:
            await self._response.aclose()
            self._connection = None
            if connection.is_idle():
                connection.socket.rest(_IDLE_SECONDS)
                self._idle.append((connection, time.time()))
                while self._idle and self._idle[0][0].has_expired():
                    self._idle.popleft()[0].socket.abort()

    def abort(self) -> None:
        if self._connection:
            self._connection.socket.abort()
            self._connection = None


class Pool(httpx.AsyncBaseTransport):
    def __init__(self, ca_file: str | None) -> None:
        self._ca_file = ca_file
        self._origins: dict[tuple[str, bytes, int | None], tuple[Dialler, _Idle]] = {}

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url = request.url
        if (origin := (url.scheme, url.raw_host, url.port)) not in self._origins:
            self._origins[origin] = Dialler(url, self._ca_file), deque()
        dialler, idle = self._origins[origin]
        timeouts = request.extensions["timeout"]
        connection = _warmest(idle) or await dialler.connect(timeouts["connect"])
        response = await connection.handle_async_request(dialler.request(request))
        if response.status == 101:
            await connection.aclose()
            raise httpcore.RemoteProtocolError("it switched to another protocol")
        body = Body(response, connection, idle, timeouts["read"])
        return httpx.Response(response.status, headers=response.headers, stream=body)

    async def aclose(self) -> None:
        for _, idle in self._origins.values():
            while idle:
                idle.pop()[0].socket.abort()


def _warmest(idle: _Idle) -> Connection | None:
    while idle:
        connection, since = idle.pop()
        # The wall clock, since timers stand still while a laptop sleeps and its connections die.
        if not connection.has_expired() and time.time() - since < _IDLE_SECONDS:
            return connection
        connection.socket.abort()
    return None


_pools: dict[tuple[asyncio.AbstractEventLoop, str | None], tuple[Pool, object]] = {}


async def shared_pool(ca_file: str | None) -> Pool:
    """This event loop's pool. It closes when the loop shuts down, so nobody has to close it."""
    key = asyncio.get_running_loop(), ca_file
    if key not in _pools:

        async def lifetime() -> AsyncGenerator[Pool, None]:
            pool = Pool(ca_file)
            try:
                yield pool
            finally:  # A loop finalises its suspended generators as it shuts down.
                del _pools[key]
                await pool.aclose()

        keeper = lifetime()
        _pools[key] = await anext(keeper), keeper
    return _pools[key][0]
