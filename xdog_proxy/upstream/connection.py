"""One HTTP/1.1 connection to an upstream: httpcore's, made cheap for streams of small chunks.

Services send each event as its own HTTP chunk, and httpcore spends more on passing a chunk along
than h11 does on parsing it. The methods here reach into httpcore and h11, which is why
pyproject.toml pins the minor version of both.
"""

import contextlib
from collections.abc import AsyncIterator

import h11
import httpcore

from xdog_proxy.upstream.sockets import Socket
from xdog_proxy.upstream.tls import Stream

_READ_BYTES = 64 * 1024


class Connection(httpcore.AsyncHTTP11Connection):
    def __init__(self, origin: httpcore.Origin, stream: Stream, socket: Socket) -> None:
        super().__init__(origin, stream)
        self.socket = socket
        """The socket beneath `stream`."""
        self.has_whole_body = False
        """Nothing follows the piece of the body that was last yielded."""
        # Only one task at a time ever holds a connection, and this lock yields to the loop.
        self._state_lock = contextlib.nullcontext()  # type: ignore[assignment]

    def has_expired(self) -> bool:
        # Bytes past the end of a reply would be taken for the next request's.
        return bool(self._h11_state._receive_buffer) or super().has_expired()

    async def body(self, timeout: float) -> AsyncIterator[bytes]:
        """Yields all that has arrived, even if that is nothing, each time before it waits."""
        parser = self._h11_state
        read_body, unread = parser._reader, parser._receive_buffer
        assert read_body is not None
        at_eof = self.has_whole_body = False
        while True:
            pieces = []
            try:
                # Data changes no state, so only what comes after it goes to h11's state machine.
                while type(event := read_body(unread)) is h11.Data:
                    pieces.append(event.data)
                if event is not None:
                    parser._process_event(h11.SERVER, event)
                elif at_eof or unread:
                    event = parser.next_event()
            except h11.ProtocolError as error:
                yield b"".join(pieces)
                raise httpcore.RemoteProtocolError(str(error)) from None
            self.has_whole_body = is_last = type(event) is h11.EndOfMessage
            yield b"".join(pieces)
            if is_last:
                return
            parser.receive_data(data := await self._network_stream.read(_READ_BYTES, timeout))
            at_eof = not data
