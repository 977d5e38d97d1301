"""httpcore's network stream on plain asyncio, which costs far less per read than anyio."""

import asyncio
from typing import Any, cast

import httpcore

from xdog_proxy.deadline import Deadline
from xdog_proxy.upstream.tls import Stream

_MAX_BUFFERED = 64 * 1024


class Socket(asyncio.Protocol, Stream):
    _transport: asyncio.Transport

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._deadline = Deadline(self._loop, lambda: self.abort(TimeoutError()))
        self._deadline_is_fixed = False
        self._unsent: list[bytes] = []
        self._received: list[bytes] = []
        self._buffered = 0
        self._reader: asyncio.Future[None] | None = None
        self._closed = False
        self._failure: Exception | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if hasattr(transport, "max_size"):  # asyncio's own loop reads more than a cache holds.
            transport.max_size = _MAX_BUFFERED

    def data_received(self, data: bytes) -> None:
        self._received.append(data)
        self._buffered += len(data)
        if self._buffered > _MAX_BUFFERED:
            self._transport.pause_reading()
        self._wake()

    def eof_received(self) -> None:
        self.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self.abort(exc)

    def abort(self, failure: Exception | None = None) -> None:
        if not self._closed:
            self._closed, self._failure = True, failure
            self._deadline.close()
            self._transport.abort()
            self._wake()

    def give_up_after(self, seconds: float) -> None:
        """Until the next request, further data no longer pushes the deadline back."""
        if not self._deadline_is_fixed:
            self._deadline_is_fixed = True
            self._deadline.set(seconds)

    def rest(self, seconds: float) -> None:
        self._deadline_is_fixed = False
        self._deadline.set(seconds)

    def _wake(self) -> None:
        reader, self._reader = self._reader, None
        if reader is not None and not reader.done():
            reader.set_result(None)

    def _take_failure(self) -> Exception:
        # Kept here, its traceback would close a cycle that holds the request until a collection.
        failure, self._failure = cast(Exception, self._failure), None
        return failure

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        if self._unsent:
            if not self._transport.is_closing():
                self._transport.writelines(self._unsent)
            self._unsent = []
        if timeout is not None and not self._deadline_is_fixed:
            self._deadline.set(timeout)
        while not self._received:
            if self._failure is not None:
                raise self._take_failure()
            if self._closed:
                return b""
            self._reader = self._loop.create_future()
            await self._reader
        if not self._deadline_is_fixed:
            self._deadline.clear()  # Time that the reader takes is not the upstream's silence.
        if self._buffered > _MAX_BUFFERED and not self._closed:
            self._transport.resume_reading()
        data = b"".join(self._received)
        self._received.clear()
        self._buffered = 0
        return data

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        # A request is always followed by a read, which sends head and body in one system call.
        if buffer:
            self._unsent.append(buffer)

    async def aclose(self) -> None:
        self.abort()

    def get_extra_info(self, info: str) -> Any:
        if info == "is_readable":
            return self._transport.is_closing() or bool(self._received)
        return self._transport.get_extra_info(info)


async def connect_tcp(host: str, port: int, timeout: float) -> Socket:
    try:
        async with asyncio.timeout(timeout):
            _, socket = await asyncio.get_running_loop().create_connection(Socket, host, port)
    except TimeoutError:
        raise httpcore.ConnectTimeout("connecting timed out") from None
    return socket
