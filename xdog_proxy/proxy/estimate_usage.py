"""Usage for a reply that came without any. Agents compact by it, so zero would mislead them."""

from typing import Any

from msgspec.structs import replace

from xdog_proxy.model.chunks import UsageChunk
from xdog_proxy.model.reply import Reply
from xdog_proxy.model.request import Media, Reasoning, Request, Text, ToolCall, ToolResult
from xdog_proxy.proxy.estimate import MESSAGE_TOKENS, TOOL_TOKENS, estimate_text, value_tokens
from xdog_proxy.proxy.estimate_media import image_tokens, pdf_tokens


def estimate_input(request: Request) -> int:
    tokens = MESSAGE_TOKENS * len(request.turns) + TOOL_TOKENS * len(request.tools)
    values: list[Any] = [part.text for part in request.system]
    for tool in request.tools:
        values += tool.name, tool.description, tool.schema
    parts = [part for turn in request.turns for part in turn.parts]
    for part in parts:  # A result's content joins the end of the list.
        if type(part) is Text or type(part) is Reasoning:
            values.append(part.text)
        elif type(part) is ToolCall:
            tokens += TOOL_TOKENS
            values += part.name, part.arguments
        elif type(part) is ToolResult:
            tokens += MESSAGE_TOKENS
            parts += part.content
        elif type(part) is Media:
            tokens += image_tokens(part.data) if part.kind == "image" else pdf_tokens(part.data)
    return max(1, tokens + value_tokens(values))


def estimate_usage(reply: Reply, input_tokens: int) -> UsageChunk:
    known = reply.usage or UsageChunk()
    output = known.output or estimate_text("".join(block.text for block in reply.blocks))
    return replace(known, input=input_tokens, output=output)
