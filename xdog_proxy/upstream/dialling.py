"""Opens connections: directly, or by way of the proxy that the environment names."""

import functools
import ssl
import urllib.request

import httpcore
import httpx

from xdog_proxy.errors import ConfigError
from xdog_proxy.upstream.connection import Connection
from xdog_proxy.upstream.sockets import connect_tcp
from xdog_proxy.upstream.tls import Stream


class Dialler:
    """Reaches one origin."""

    def __init__(self, url: httpx.URL, ca_file: str | None) -> None:
        self._url = httpcore.URL(
            scheme=url.raw_scheme, host=url.raw_host, port=url.port, target="/"
        )
        self._netloc = url.netloc
        self._tls = _tls_context(ca_file) if url.scheme == "https" else None
        self._proxy = _proxy_for(url)

    def request(self, outer: httpx.Request) -> httpcore.Request:
        """`outer` as it must be sent on this dialler's connections."""
        url, target, headers = self._url, outer.url.raw_path, outer.headers.raw
        if self._proxy and not self._tls:  # Plain HTTP is forwarded, not tunnelled.
            target, headers = b"http://" + self._netloc + target, headers + self._proxy.headers
        return httpcore.Request(
            outer.method,
            httpcore.URL(scheme=url.scheme, host=url.host, port=url.port, target=target),
            headers=headers,
            content=outer.stream,
            extensions=outer.extensions,
        )

    async def connect(self, timeout: float) -> Connection:
        origin = self._url.origin
        first_hop = self._proxy.url.origin if self._proxy else origin
        socket = await connect_tcp(first_hop.host.decode(), first_hop.port, timeout)
        stream: Stream = socket
        try:
            if self._proxy and first_hop.scheme == b"https":
                stream = await stream.start_tls(
                    _tls_context(None), first_hop.host.decode(), timeout
                )
            if self._proxy and self._tls:
                await self._tunnel(Connection(origin, stream, socket), self._proxy, timeout)
            if self._tls:
                stream = await stream.start_tls(self._tls, origin.host.decode(), timeout)
        except BaseException:
            socket.abort()
            raise
        return Connection(origin, stream, socket)

    async def _tunnel(self, through: Connection, proxy: httpcore.Proxy, timeout: float) -> None:
        url = self._url
        address = self._netloc if url.port else b"%b:%d" % (self._netloc, url.origin.port)
        request = httpcore.Request(
            "CONNECT",
            httpcore.URL(scheme=url.scheme, host=url.host, port=url.port, target=address),
            headers=[(b"host", address), *proxy.headers],
            extensions={"timeout": {"read": timeout}},
        )
        try:
            status = (await through.handle_async_request(request)).status
        except TimeoutError:
            raise httpcore.ProxyError("nothing") from None
        if not 200 <= status < 300:
            raise httpcore.ProxyError(str(status))


@functools.cache
def _tls_context(ca_file: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file) if ca_file else httpx.create_ssl_context()
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise ConfigError(f"Cannot load {ca_file or 'SSL_CERT_FILE'}: {cause}.") from None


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
    return httpcore.Proxy(str(proxy.url), auth=proxy.raw_auth)
