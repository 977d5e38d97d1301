"""An HTTP client that sends exactly the bytes it is given, and hides nothing of the answer."""

import json
import select
import socket
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any


def request_bytes(
    method: str, path: str, body: Any = None, headers: Mapping[str, str | None] | None = None
) -> bytes:
    """A whole request. A header set to None is left out."""
    fields: dict[str, str | None] = {"host": "127.0.0.1"}
    if body is not None:
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        fields |= {"content-type": "application/json", "content-length": str(len(body))}
    fields |= headers or {}
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items() if value is not None)
    return f"{method} {path} HTTP/1.1\r\n{lines}\r\n".encode("latin-1") + (body or b"")


@dataclass
class RawResponse:
    status_code: int
    headers: dict[str, str]
    content: bytes = b""

    def json(self) -> Any:
        return json.loads(self.content)


class RawClient:
    def __init__(self, port: int) -> None:
        self.sock = socket.create_connection(("127.0.0.1", port), timeout=20)
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._reader = self.sock.makefile("rb")

    def __enter__(self) -> "RawClient":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        self._reader.close()
        self.sock.close()

    def reset(self) -> None:
        reset_on_close(self.sock)
        self.close()

    def half_close(self) -> None:
        self.sock.shutdown(socket.SHUT_WR)

    def send(self, data: bytes) -> None:
        self.sock.sendall(data)

    def exchange(self, data: bytes) -> RawResponse:
        self.send(data)
        return self.read_response()

    def has_input(self, within: float) -> bool:
        poller = select.poll()
        poller.register(self.sock, select.POLLIN)
        return bool(poller.poll(within * 1000))

    def read_head(self) -> RawResponse:
        status_line = self._reader.readline()
        assert status_line.startswith(b"HTTP/1.1 "), status_line
        headers: dict[str, str] = {}
        while line := self._reader.readline().decode("latin-1").strip():
            name, _, value = line.partition(":")
            name, value = name.lower(), value.strip()
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        return RawResponse(int(status_line.split()[1]), headers)

    def read_chunks(self) -> Iterator[bytes]:
        while size := int(self._reader.readline(), 16):
            yield self._reader.read(size + 2)[:-2]
        assert self._reader.readline() == b"\r\n"

    def read_response(self) -> RawResponse:
        response = self.read_head()
        if response.headers.get("transfer-encoding") == "chunked":
            response.content = b"".join(self.read_chunks())
        else:
            response.content = self._reader.read(int(response.headers.get("content-length", -1)))
        return response

    def read_until_closed(self) -> bytes:
        """What is left to read. Times out if the server keeps the connection open."""
        rest = bytearray()
        try:
            while piece := self._reader.read1():
                rest += piece
        except ConnectionResetError:
            pass
        return bytes(rest)


def reset_on_close(sock: socket.socket) -> None:
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
