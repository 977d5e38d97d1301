"""`stream` and `complete`."""

import weakref
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Generator
from typing import Any, Protocol, Self

from xdog_proxy.errors import XdogError
from xdog_proxy.library.assembly import Assembly
from xdog_proxy.library.events import DoneEvent, ErrorEvent, StreamEvent
from xdog_proxy.library.messages import Context, Message
from xdog_proxy.model.chunks import Chunk


class Provider(Protocol):
    """Anything that yields a reply's chunks, and raises if it cannot finish the reply."""

    def stream_raw(self, context: Context) -> AsyncIterable[Chunk]: ...


class ChunkBatches:
    """Chunks that arrive in batches. `stream` takes each batch whole; others see single chunks."""

    def __init__(self, batches: AsyncGenerator[list[Chunk], None]) -> None:
        self.batches = batches
        self._rest: deque[Chunk] = deque()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        while not self._rest:
            self._rest.extend(await anext(self.batches))
        return self._rest.popleft()

    async def aclose(self) -> None:
        await self.batches.aclose()


class EventStream:
    """One reply's events. Iterate it bare or awaited; leaving the loop ends the request."""

    def __init__(self, events: AsyncGenerator[StreamEvent, None]) -> None:
        self._owned: AsyncGenerator[StreamEvent, None] | None = events
        self._events = weakref.ref(events)

    def __await__(self) -> Generator[Any, None, Self]:
        yield from ()
        return self

    def __aiter__(self) -> "AsyncGenerator[StreamEvent, None] | Self":
        # The loop becomes the only owner, so a `break` closes the events even if `self` lives on.
        events, self._owned = self._owned, None
        return events or self

    async def __anext__(self) -> StreamEvent:
        if (events := self._events()) is None:
            raise StopAsyncIteration
        return await anext(events)

    async def aclose(self) -> None:
        if events := self._events():
            await events.aclose()


def stream(provider: Provider, context: Context) -> EventStream:
    """A `StartEvent`, the reply's events, and last a `DoneEvent` or an `ErrorEvent`."""
    return EventStream(_events(provider, context))


async def complete(provider: Provider, context: Context) -> Message:
    """The whole reply. A failure is raised, with what came before it as its `partial`."""
    async for event in _events(provider, context):
        last = event
    if isinstance(last, ErrorEvent):
        raise last.error
    assert isinstance(last, DoneEvent)
    return last.message


async def _events(provider: Provider, context: Context) -> AsyncGenerator[StreamEvent, None]:
    assembly = Assembly(context)
    ready, push = assembly.ready, assembly.sequencer.push
    yield ready.pop()
    chunks = None
    try:
        chunks = provider.stream_raw(context)
        async for item in chunks.batches if isinstance(chunks, ChunkBatches) else chunks:
            push(item if isinstance(item, list) else (item,))
            for event in ready:
                yield event
            ready.clear()
        assembly.finish()
    except Exception as error:  # Any provider may raise anything. Cancellation is not among these.
        partial = assembly.fail(error)
        if isinstance(error, XdogError):
            error.partial = partial
    finally:
        if close := getattr(chunks, "aclose", None):
            await close()
    for event in ready:
        yield event
