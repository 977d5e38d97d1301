"""A keep-alive HTTP client that does as little as possible while the clock runs."""

import asyncio
import re
import ssl
import time
from dataclasses import dataclass, field

_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)")
_LAST_CHUNK = b"\r\n0\r\n\r\n"


@dataclass
class Response:
    sent_at: float
    arrivals: list[float] = field(default_factory=list)
    head: bytes = b""
    parts: list[bytes] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return self.arrivals[-1] - self.sent_at

    @property
    def status(self) -> int:
        return int(self.head[9:12])

    def body(self) -> bytes:
        raw = b"".join(self.parts)
        if _LENGTH.search(self.head):
            return raw
        chunks, start = [], 0
        while size := int(raw[start : (line_end := raw.index(b"\r\n", start))], 16):
            start = line_end + size + 4
            chunks.append(raw[line_end + 2 : start - 2])
        return b"".join(chunks)


class Connection(asyncio.Protocol):
    _finished: asyncio.Future | None = None

    @classmethod
    async def open(cls, port: int, tls: ssl.SSLContext | None = None) -> "Connection":
        loop = asyncio.get_running_loop()
        _, connection = await loop.create_connection(cls, "127.0.0.1", port, ssl=tls)
        return connection

    async def send(self, request: bytes) -> Response:
        if self.transport.is_closing():
            raise ConnectionError("the server closed a keep-alive connection")
        self._finished = asyncio.get_running_loop().create_future()
        self._tail = b""
        self._response = Response(time.perf_counter())
        self.transport.write(request)
        return await self._finished

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport

    def connection_lost(self, error: Exception | None) -> None:
        if self._finished and not self._finished.done():
            self._finished.set_exception(ConnectionError("the server closed in mid-reply"))

    def data_received(self, data: bytes) -> None:
        response = self._response
        response.arrivals.append(time.perf_counter())
        if not response.head:
            self._tail += data
            head, is_whole, data = self._tail.partition(b"\r\n\r\n")
            if not is_whole:
                return
            response.head, self._tail = head.lower(), b"\r\n"
            length = _LENGTH.search(response.head)
            self._remaining = int(length[1]) if length else None
        response.parts.append(data)
        if self._remaining is None:
            # No line of SSE or JSON is a lone 0, so the chunks can be parsed later.
            self._tail = (self._tail + data[-len(_LAST_CHUNK) :])[-len(_LAST_CHUNK) :]
            is_finished = self._tail == _LAST_CHUNK
        else:
            self._remaining -= len(data)
            is_finished = self._remaining <= 0
        if is_finished and not self._finished.done():
            self._finished.set_result(response)
