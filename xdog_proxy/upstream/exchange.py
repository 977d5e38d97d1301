"""One request to an upstream, and its reply as a status, headers, and a body or runs of events."""

import errno
import functools
import os
import ssl
from collections.abc import AsyncIterator
from typing import cast

import httpcore
import httpx
from msgspec import Struct

from xdog_proxy import errors
from xdog_proxy.upstream.pool import Body, shared_pool
from xdog_proxy.upstream.secrets import mask_error, masked
from xdog_proxy.wire import compression
from xdog_proxy.wire.errors import read_error
from xdog_proxy.wire.headers import Headers, for_client
from xdog_proxy.wire.sse import Framer

_FAILURES = (
    OSError,
    httpcore.NetworkError,
    httpcore.ProtocolError,
    httpcore.ProxyError,
    httpcore.TimeoutException,
    compression.CorruptError,
)
_WIND_DOWN_SECONDS = 1


class UpstreamLimits(Struct, frozen=True):
    connect_seconds: float = 10
    silence_seconds: float = 600
    event_bytes: int = 32 * 2**20
    reply_bytes: int = 256 * 2**20
    silence_setting: str = "limits.silence_seconds"
    """What the user would change to wait longer."""


class _SentOnce(httpx.AsyncByteStream):
    """Lets go of the body once sent: httpcore keeps its request for as long as the reply runs."""

    def __init__(self, body: bytes) -> None:
        self._body = body

    async def __aiter__(self) -> AsyncIterator[bytes]:
        body, self._body = self._body, b""
        yield body


class Exchange:
    """Use it in a `with` block: leaving ends the upstream request, if that is still running."""

    def __init__(
        self, response: httpx.Response, sent: dict[bytes, bytes], limits: UpstreamLimits
    ) -> None:
        self.status = response.status_code
        received = [(name.lower(), value) for name, value in response.headers.raw]
        self.headers: Headers = for_client(received)
        """Only those that may be passed on."""
        named = dict(received)
        self._content_type = named.get(b"content-type", b"").lower()
        self._encoding = named.get(b"content-encoding", b"identity").lower()
        self._body = cast(Body, response.stream)
        self._sent = sent
        self._host = sent[b"host"].decode()
        self._limits = limits
        self.is_over = False
        """The run that was last yielded is the final one, and the connection is free."""

    def __enter__(self) -> "Exchange":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._body.abort()
        if isinstance(error, errors.StatusError):  # One that was found inside the reply.
            mask_error(error, self._sent)

    def without_secrets(self, data: bytes) -> bytes:
        return masked(data, self._sent)

    def is_stream(self, asked_for: bool) -> bool:
        if self.status == 204:
            return False
        kind = self._content_type
        return kind.startswith(b"text/event-stream") or (asked_for and b"json" not in kind)

    def wind_down(self) -> None:
        """The last event has come. Wait only briefly for the end that frees the connection."""
        self._body.give_up_after(_WIND_DOWN_SECONDS)

    async def read(self) -> bytes:
        pieces = []
        room = self._limits.reply_bytes
        try:
            async for piece in self._pieces():
                pieces.append(piece)
                if (room := room - len(piece)) < 0:
                    raise errors.ProtocolError(
                        f"The reply from {self._host} is over {self._limits.reply_bytes} bytes. "
                        "Raise limits.reply_bytes if that is expected."
                    )
        except _FAILURES as failure:
            raise _explained(failure, self._host, self._limits) from failure
        await self._body.aclose()
        return b"".join(pieces)

    async def error(self) -> errors.StatusError:
        """Read a reply whose status is not a success."""
        headers = {name.decode(): value.decode("latin-1") for name, value in self.headers}
        try:
            body = await self.read()
        except errors.ProviderError:
            body = b""  # The status still says more than the broken body could.
        return mask_error(read_error(self.status, body, headers), self._sent)

    async def runs(self) -> AsyncIterator[bytes]:
        """All the whole events of each socket read, which may be none.

        The upstream is read only when the next run is asked for, so a slow reader slows it.
        """
        feed, body = (framer := Framer(self._limits.event_bytes)).feed, self._body
        is_plain, last = self._encoding == b"identity", b""
        try:
            async for piece in self._pieces():
                if is_plain and body.is_whole:
                    last = feed(piece)
                else:
                    yield feed(piece)
        except _FAILURES as failure:
            raise _explained(failure, self._host, self._limits) from failure
        await body.aclose()
        self.is_over = True
        yield last + framer.finish()

    def _pieces(self) -> AsyncIterator[bytes]:
        return aiter(self._body) if self._encoding == b"identity" else self._inflated()

    async def _inflated(self) -> AsyncIterator[bytes]:
        if self._encoding not in compression.ENCODINGS:
            raise compression.CorruptError(f"unknown encoding {self._encoding.decode('latin-1')}")
        inflater = compression.Inflater(self._encoding)
        async for data in self._body:
            for piece in inflater.feed(data):
                yield piece
            yield b""
        inflater.finish()


@functools.lru_cache(maxsize=256)
def _parsed(url: str) -> tuple[httpx.URL, str]:
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise errors.ConfigError("A base URL must look like https://host/v1.")
    return parsed, parsed.netloc.decode()


async def open_exchange(
    url: str,
    headers: dict[bytes, bytes],
    body: bytes | None,
    limits: UpstreamLimits,
    ca_file: str | None,
) -> Exchange:
    """POST `body`, or GET without one, and wait for the status."""
    target, host = _parsed(url)
    sent = {b"host": host.encode(), b"accept-encoding": b"identity", **headers}
    if body is not None:
        sent |= {b"content-type": b"application/json", b"content-length": b"%d" % len(body)}
    request = httpx.Request(
        "GET" if body is None else "POST",
        target,
        headers=list(sent.items()),
        stream=_SentOnce(body or b""),
        extensions={"timeout": {"connect": limits.connect_seconds, "read": limits.silence_seconds}},
    )
    pool = await shared_pool(ca_file)
    try:
        return Exchange(await pool.handle_async_request(request), sent, limits)
    except httpcore.LocalProtocolError:  # Its text would quote the value, which may be a key.
        raise errors.ConfigError("A key or header holds a character that HTTP forbids.") from None
    except _FAILURES as failure:
        raise _explained(failure, host, limits) from failure


def _was_refused(failure: OSError) -> bool:
    # A name with several addresses, such as localhost, fails with all their errors as one text.
    number = f"[Errno {errno.ECONNREFUSED}]"
    return isinstance(failure, ConnectionRefusedError) or number in str(failure)


def _explained(failure: Exception, host: str, limits: UpstreamLimits) -> errors.ProviderError:
    match failure:
        case TimeoutError():
            return errors.TimeoutError(
                f"{host} sent nothing for {limits.silence_seconds:g} s ({limits.silence_setting})."
            )
        case compression.CorruptError():
            return errors.ProtocolError(f"The reply from {host} cannot be decoded: {failure}.")
        case ssl.SSLCertVerificationError():
            cause = (
                f"its certificate is not trusted ({failure.verify_message}). "
                "If it uses a private authority, set the provider's ca_file"
            )
        case OSError() if _was_refused(failure):
            cause = "connection refused. Is the server running, and is the base URL right"
            return errors.ConnectionError(f"Cannot reach {host}: {cause}?")
        case OSError(errno=int(number)) if number > 0 and not isinstance(failure, ssl.SSLError):
            cause = os.strerror(number)
        case httpcore.ProxyError():
            cause = f"the proxy named by HTTPS_PROXY or ALL_PROXY answered {failure}"
        case httpcore.RemoteProtocolError() if "illegal" in str(failure):
            cause = "its reply is not HTTP"  # h11 would quote the bytes, which may be a reply's.
        case _:
            cause = str(failure).rstrip(".") or type(failure).__name__
    return errors.ConnectionError(f"The connection to {host} failed: {cause}.")
