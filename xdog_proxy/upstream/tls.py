"""TLS over another network stream, by the standard library's `SSLObject`.

The event loops' own TLS transports hold 256 KiB for each connection, and uvloop's drops what it
has not yet delivered when the peer closes. This holds little more than one record.
"""

import asyncio
import contextlib
import ssl
from typing import Any

import httpcore

_RECORD_BYTES = 16 * 1024


class Stream(httpcore.AsyncNetworkStream):
    """A stream that TLS can be started on. That includes TLS itself, behind an HTTPS proxy."""

    async def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> "Stream":
        try:
            async with asyncio.timeout(timeout):
                return await _TlsStream(self, ssl_context, server_hostname).shake_hands()
        except BaseException as error:
            await self.aclose()
            if isinstance(error, TimeoutError):
                raise httpcore.ConnectTimeout("the TLS handshake timed out") from None
            raise


class _TlsStream(Stream):
    def __init__(self, under: Stream, context: ssl.SSLContext, hostname: str | None) -> None:
        self._under = under
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._session = context.wrap_bio(self._incoming, self._outgoing, server_hostname=hostname)
        self._ended = False

    async def shake_hands(self) -> Stream:
        while not self._ended:
            with contextlib.suppress(ssl.SSLWantReadError):
                self._session.do_handshake()
                return self
            await self._exchange_records(None)
        raise httpcore.ConnectError("it closed during the TLS handshake")

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        pieces: list[bytes] = []
        while not pieces and not self._ended:
            if not self._incoming.pending:
                await self._exchange_records(timeout)
            try:
                while self._incoming.pending and not self._ended:
                    pieces.append(piece := self._session.read(_RECORD_BYTES))
                    self._ended = not piece
            except ssl.SSLWantReadError:
                pass  # The rest of a record is still to come.
        return b"".join(pieces)

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        # A record at a time, since a MemoryBIO never shrinks.
        rest = memoryview(buffer)
        while rest:
            rest = rest[self._session.write(rest[:_RECORD_BYTES]) :]
            await self._under.write(self._outgoing.read())

    async def aclose(self) -> None:
        await self._under.aclose()

    def get_extra_info(self, info: str) -> Any:
        if info == "ssl_object":
            return self._session
        if info == "is_readable" and self._ended:
            return True
        return self._under.get_extra_info(info)

    async def _exchange_records(self, timeout: float | None) -> None:
        if self._outgoing.pending:
            await self._under.write(self._outgoing.read())
        data = await self._under.read(_RECORD_BYTES, timeout)
        self._incoming.write(data)
        self._ended = not data
