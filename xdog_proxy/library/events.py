"""What `stream` yields. Class patterns bind each event's fields in order."""

from typing import Any, Protocol

from msgspec import Struct

from xdog_proxy.library.messages import Message, ToolCall


class Snapshots(Protocol):
    def at(self, moment: Any) -> Message: ...


class _Event(Struct, kw_only=True):
    _snapshots: Snapshots
    _moment: Any

    @property
    def partial(self) -> Message:
        """The message as it stood at this event, however much later it is read."""
        return self._snapshots.at(self._moment)

    def __repr__(self) -> str:
        names = [name for name in self.__struct_fields__ if not name.startswith("_")]
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
        return f"{type(self).__name__}({fields})"


class StartEvent(_Event):
    pass


class TextStartEvent(_Event):
    pass


class TextDeltaEvent(_Event):
    delta: str


class TextEndEvent(_Event):
    text: str


class ThinkStartEvent(_Event):
    pass


class ThinkDeltaEvent(_Event):
    delta: str


class ThinkEndEvent(_Event):
    text: str


class ToolCallStartEvent(_Event):
    id: str
    name: str


class ToolCallDeltaEvent(_Event):
    delta: str


class ToolCallEndEvent(_Event):
    tool_call: ToolCall


class DoneEvent(_Event):
    message: Message


class ErrorEvent(_Event):
    error: Exception


StreamEvent = (
    StartEvent
    | TextStartEvent
    | TextDeltaEvent
    | TextEndEvent
    | ThinkStartEvent
    | ThinkDeltaEvent
    | ThinkEndEvent
    | ToolCallStartEvent
    | ToolCallDeltaEvent
    | ToolCallEndEvent
    | DoneEvent
    | ErrorEvent
)
