"""The connection pool: an httpx transport over httpcore connections.

The stock pool rescans every connection for every request, and has a ceiling. This one keeps a
stack of idle connections per origin, opens another whenever the stack is empty, and has no slots
to leak: a connection that is not handed back is simply closed. As a bare transport it keeps no
cookies and follows no redirects.
"""

import asyncio
import contextlib
import functools
import ssl
import time
import urllib.request
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from typing import cast

import httpcore
import httpx

from xdog_proxy.errors import ConfigError
from xdog_proxy.upstream.sockets import OWN_SOCKET, Backend, BeforeRead, Socket

_IDLE_SECONDS = 50
_BACKEND = Backend()

_Idle = deque[tuple[httpcore.AsyncConnectionInterface, Socket, float]]


class _Connection(httpcore.AsyncHTTP11Connection):
    def __init__(self, origin: httpcore.Origin, stream: httpcore.AsyncNetworkStream) -> None:
        super().__init__(origin, stream)
        # Only one task at a time ever holds a connection, and this lock yields to the loop.
        self._state_lock = contextlib.nullcontext()  # type: ignore[assignment]


class Body(httpx.AsyncByteStream):
    """A response body, whose connection goes back to the pool if it is read to the end.

    From then on the socket may be another request's, so nothing here touches it any more.
    """

    def __init__(
        self,
        response: httpcore.Response,
        connection: httpcore.AsyncConnectionInterface,
        idle: _Idle,
    ) -> None:
        self._socket: Socket = response.extensions["network_stream"].get_extra_info(OWN_SOCKET)
        self._response = response
        self._connection: httpcore.AsyncConnectionInterface | None = connection
        self._idle = idle

    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(cast(AsyncIterable[bytes], self._response.stream))

    def before_each_read(self, callback: BeforeRead | None) -> None:
        if self._connection:
            self._socket.before_read = callback

    def give_up_after(self, seconds: float) -> None:
        if self._connection:
            self._socket.give_up_after(seconds)

    async def aclose(self) -> None:
        if connection := self._connection:
            await self._response.aclose()
            self._connection = None
            if connection.is_idle():
                self._socket.rest(_IDLE_SECONDS)
                self._idle.append((connection, self._socket, time.time()))
                while self._idle and self._idle[0][0].has_expired():
                    self._idle.popleft()[1].abort()

    def abort(self) -> None:
        if self._connection:
            self._connection = None
            self._socket.abort()


class Pool(httpx.AsyncBaseTransport):
    def __init__(self, ca_file: str | None) -> None:
        self._ca_file = ca_file
        self._idle: dict[tuple[bytes, bytes, int | None], _Idle] = defaultdict(deque)
        self._proxies: dict[str, httpcore.Proxy | None] = {}

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url = request.url
        scheme, host, port = origin = url.raw_scheme, url.raw_host, url.port
        inner = httpcore.Request(
            request.method,
            httpcore.URL(scheme=scheme, host=host, port=port, target=url.raw_path),
            headers=request.headers.raw,
            content=request.stream,
            extensions=request.extensions,
        )
        idle = self._idle[origin]
        connection = _warmest(idle) or await self._connect(url, inner)
        response = await connection.handle_async_request(inner)
        if response.status == 101:
            await connection.aclose()
            raise httpcore.RemoteProtocolError("it switched to another protocol")
        body = Body(response, connection, idle)
        return httpx.Response(response.status, headers=response.headers, stream=body)

    async def aclose(self) -> None:
        for idle in self._idle.values():
            while idle:
                idle.pop()[1].abort()

    async def _connect(
        self, url: httpx.URL, request: httpcore.Request
    ) -> httpcore.AsyncConnectionInterface:
        origin = request.url.origin
        tls = _tls_context(self._ca_file) if url.scheme == "https" else None
        address = f"{url.scheme}://{url.netloc.decode()}"
        if address not in self._proxies:
            self._proxies[address] = _proxy_for(url)
        if proxy := self._proxies[address]:
            maker = httpcore.AsyncConnectionPool(tls, proxy=proxy, network_backend=_BACKEND)
            return maker.create_connection(origin)
        host, timeout = origin.host.decode(), request.extensions["timeout"]["connect"]
        socket = await _BACKEND.connect_tcp(host, origin.port, timeout)
        return _Connection(origin, await socket.start_tls(tls, host, timeout) if tls else socket)


def _warmest(idle: _Idle) -> httpcore.AsyncConnectionInterface | None:
    while idle:
        connection, socket, since = idle.pop()
        # The wall clock, since timers stand still while a laptop sleeps and its connections die.
        if not connection.has_expired() and time.time() - since < _IDLE_SECONDS:
            return connection
        socket.abort()
    return None


@functools.cache
def _tls_context(ca_file: str | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=ca_file) if ca_file else httpx.create_ssl_context()


def _proxy_for(url: httpx.URL) -> httpcore.Proxy | None:
    proxies = urllib.request.getproxies()
    address = proxies.get(url.scheme) or proxies.get("all")
    if not address or any(map(urllib.request.proxy_bypass, (url.netloc.decode(), url.host))):
        return None
    try:
        proxy = httpx.Proxy(address if "://" in address else f"http://{address}")
    except (ValueError, httpx.InvalidURL):
        proxy = None
    if proxy is None or proxy.url.scheme not in ("http", "https"):
        raise ConfigError(f"{url.scheme.upper()}_PROXY or ALL_PROXY must be an http(s):// URL.")
    tls = _tls_context(None) if proxy.url.scheme == "https" else None
    return httpcore.Proxy(str(proxy.url), auth=proxy.raw_auth, ssl_context=tls)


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
