"""Sorts a Chat reply's tool-call fragments into calls.

Servers leave out ids and indexes, reuse an index, repeat the name in every fragment, send the name
last, open with a placeholder `{}`, or say the whole call again at the end.
"""

from typing import Any

from msgspec import Struct

from xdog_proxy.codecs.base import Parsed
from xdog_proxy.errors import ProtocolError
from xdog_proxy.model.chunks import Chunk, ToolCallDelta, ToolCallStart
from xdog_proxy.model.tools import whole_arguments
from xdog_proxy.wire.json import Json, dumps, load_object


class Function(Parsed):
    name: str | None = None
    arguments: str | Json | None = None


class Fragment(Parsed):
    index: int | None = None
    id: str | None = None
    function: Function | None = None
    extra_content: Any = None


class _Call(Struct):
    position: int
    id: str
    name: str
    pieces: list[str]
    holds_placeholder: bool = False
    """All that has come is `{}`, which real arguments may still replace."""


class CallSorter:
    def __init__(self) -> None:
        self.calls: list[_Call] = []
        self._by_index: dict[tuple[int, int | None], _Call] = {}
        self._by_id: dict[str, _Call] = {}

    def add(self, fragment: Fragment, choice: int, streamed: bool, details: Json) -> list[Chunk]:
        """What the service signed a call with goes into `details`."""
        function = fragment.function or Function()
        name, arguments = function.name, function.arguments
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else dumps(arguments).decode()
        call = self._continued(fragment, name, choice) if streamed else None
        if call and name and arguments.startswith("{"):
            has_same_id = bool(fragment.id) and fragment.id == call.id
            if (earlier := whole_arguments(call.pieces)) is not None:
                if has_same_id and load_object(arguments) == earlier:
                    arguments = ""
                else:
                    call = None
            elif call.holds_placeholder and call.name and not has_same_id:
                call = None
        if call is None:
            call = _Call(len(self.calls), fragment.id or "", "", [])
            self.calls.append(call)
            self._by_index[choice, fragment.index] = self._by_id[call.id] = call
        if fragment.extra_content:
            details.setdefault("calls", {})[str(call.position)] = fragment.extra_content
        if arguments == "{}" and not call.pieces:
            call.holds_placeholder, arguments = True, ""
        elif arguments:
            call.pieces.append(arguments)
        if call.name:
            return [ToolCallDelta(arguments, call.position)]
        if not name:
            return []
        call.name = name
        start = ToolCallStart(call.id or fragment.id or "", name, call.position)
        return [start, ToolCallDelta("".join(call.pieces), call.position)]

    def finish(self) -> list[Chunk]:
        chunks: list[Chunk] = []
        for call in self.calls:
            if not call.name:
                raise ProtocolError("The upstream sent a tool call with no name.")
            if call.holds_placeholder and not call.pieces:
                call.pieces.append("{}")
                chunks.append(ToolCallDelta("{}", call.position))
        return chunks

    def _continued(self, fragment: Fragment, name: str | None, choice: int) -> _Call | None:
        """The call that a fragment's index and id point to, or None if it begins one."""
        call = self._by_index.get((choice, fragment.index))
        if call is None:
            is_bare = fragment.index is None and not fragment.id and not name
            return self.calls[-1] if is_bare and self.calls else None
        if fragment.id and call.id and fragment.id != call.id:
            return self._by_id.get(fragment.id) or (None if name else call)
        return None if name and call.name and name != call.name else call
