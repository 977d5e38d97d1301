"""Usage for a reply that came without any. Agents compact by it, so zero would mislead them."""

from msgspec.structs import replace

from xdog_proxy.model.chunks import UsageChunk
from xdog_proxy.model.reply import Reply
from xdog_proxy.model.request import Media, Part, Request, ToolCall, ToolResult
from xdog_proxy.proxy.estimate import estimate_request, estimate_text
from xdog_proxy.wire.json import Json


def estimate_input(request: Request) -> int:
    # The estimate reads Messages requests, so this one is outlined in that shape.
    outline = {
        "system": [part.text for part in request.system],
        "messages": [{"content": [_block(part) for part in turn.parts]} for turn in request.turns],
        "tools": [
            {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
            for tool in request.tools
        ],
    }
    return estimate_request(outline)


def estimate_usage(reply: Reply, input_tokens: int) -> UsageChunk:
    known = reply.usage or UsageChunk()
    output = known.output or estimate_text("".join(block.text for block in reply.blocks))
    return replace(known, input=input_tokens, output=output)


def _block(part: Part) -> Json | str:
    if isinstance(part, ToolCall):
        return {"type": "tool_use", "name": part.name, "input": part.arguments}
    if isinstance(part, ToolResult):
        return {"type": "tool_result", "content": [_block(inner) for inner in part.content]}
    if isinstance(part, Media):
        return {"type": part.kind, "source": {"data": part.data}}
    return part.text
