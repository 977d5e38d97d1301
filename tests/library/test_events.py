import pytest

import xdog_proxy as x
from tests.support.services import Answer, Call, Reasoning, Tokens
from xdog_proxy import Context, Message, TextPart, ThinkPart, Tool, ToolCall, complete, stream

ASK = Context([Message("user", "Hi")], tools=[Tool("read")])


class Scripted:
    def __init__(self, *chunks):
        self.chunks = chunks

    async def stream_raw(self, context):
        for chunk in self.chunks:
            if isinstance(chunk, Exception):
                raise chunk
            yield chunk


async def test_a_reply_with_everything_gives_each_event_in_order(service, provider):
    usage = Tokens(prompt=100, cached=80, output=7)
    parts = Reasoning("hmm so"), "ñ猫🦊 ok!", Call("read", {"p": 1})
    service.script = lambda request: Answer(*parts, usage=usage, piece=4)
    events = [event async for event in stream(provider, ASK)]

    assert [type(event).__name__.removesuffix("Event") for event in events] == [
        "Start",
        *("ThinkStart", "ThinkDelta", "ThinkDelta", "ThinkEnd"),
        *("TextStart", "TextDelta", "TextDelta", "TextEnd"),
        *("ToolCallStart", "ToolCallDelta", "ToolCallDelta", "ToolCallEnd"),
        "Done",
    ]
    message = events[-1].message
    assert [part.text for part in message.content] == ["hmm so", "ñ猫🦊 ok!"]
    assert [(call.name, call.arguments.replace(" ", "")) for call in message.tool_calls] == [
        ("read", '{"p":1}')
    ]
    assert (message.stop_reason, message.usage) == ("tool_use", x.TokenUsage(100, 7, 80, 0))
    assert events[-2].tool_call == message.tool_calls[0]


async def test_a_partial_read_late_is_still_the_message_of_its_moment():
    provider = Scripted(
        x.ThinkChunk("hm"),
        x.ThinkSeal("SIG"),
        x.TextChunk("Hel"),
        x.TextChunk("lo"),
        x.ToolCallStart(id="c1", name="read"),
        x.ToolCallDelta(args='{"a":'),
        x.ToolCallDelta(args="1}"),
        x.UsageChunk(input=42, output=15),
    )
    events = [event async for event in await stream(provider, ASK)]
    deltas = [event.partial for event in events if type(event).__name__.endswith("DeltaEvent")]

    sealed = ThinkPart("hm", "SIG")
    assert events[0].partial == Message("assistant")
    assert deltas == [
        Message("assistant", [ThinkPart("hm")]),
        Message("assistant", [sealed, TextPart("Hel")]),
        Message("assistant", [sealed, TextPart("Hello")]),
        Message("assistant", [sealed, TextPart("Hello")], [ToolCall("c1", "read", '{"a":')]),
        Message("assistant", [sealed, TextPart("Hello")], [ToolCall("c1", "read", '{"a":1}')]),
    ]
    assert events[-1].partial.usage == x.TokenUsage(42, 15)


async def test_class_patterns_bind_by_position_and_by_name():
    provider = Scripted(x.ThinkChunk("a"), x.TextChunk("b"), x.ToolCallStart("c", "read"))
    bound = []
    async for event in stream(provider, ASK):
        match event:
            case x.ThinkDeltaEvent(delta=text) | x.TextDeltaEvent(text) | x.TextEndEvent(text):
                bound.append(text)
            case x.ToolCallEndEvent(ToolCall(call_id, name, arguments)):
                bound.append((call_id, name, arguments))
            case x.DoneEvent(message):
                bound.append(message.stop_reason)
    assert bound == ["a", "b", "b", ("c", "read", "{}"), "tool_use"]


async def test_interleaved_calls_come_out_one_after_the_other():
    provider = Scripted(
        x.ToolCallStart("a", "read", key=0),
        x.ToolCallDelta('{"x":', key=0),
        x.ToolCallStart("b", "read", key=1),
        x.ToolCallDelta('{"y":', key=1),
        x.ToolCallDelta("1}", key=0),
        x.ToolCallDelta("2}", key=1),
    )
    seen = [repr(event) async for event in stream(provider, ASK)]
    assert seen[1:-1] == [
        "ToolCallStartEvent(id='a', name='read')",
        """ToolCallDeltaEvent(delta='{"x":')""",
        "ToolCallDeltaEvent(delta='1}')",
        """ToolCallEndEvent(tool_call=ToolCall(id='a', name='read', arguments='{"x":1}'))""",
        "ToolCallStartEvent(id='b', name='read')",
        """ToolCallDeltaEvent(delta='{"y":2}')""",
        """ToolCallEndEvent(tool_call=ToolCall(id='b', name='read', arguments='{"y":2}'))""",
    ]


async def test_a_call_cut_by_the_limit_is_neither_ended_nor_patched():
    provider = Scripted(x.ToolCallStart("a", "read"), x.ToolCallDelta('{"p'), x.StopChunk("length"))
    events = [event async for event in stream(provider, ASK)]
    assert not any(isinstance(event, x.ToolCallEndEvent) for event in events)
    message = events[-1].message
    assert (message.stop_reason, message.tool_calls[0].arguments) == ("length", '{"p')


async def test_an_emoji_cut_between_deltas_is_whole_in_the_message():
    message = await complete(Scripted(x.TextChunk("\ud83e"), x.TextChunk("\udd8a")), ASK)
    assert message.extract_text() == "🦊"


async def test_any_exception_from_a_provider_is_an_event_or_is_raised():
    failure = KeyError("mine")
    provider = Scripted(x.TextChunk("so far"), failure)
    last = [event async for event in stream(provider, ASK)][-1]
    assert last.error is failure
    assert (last.partial.extract_text(), last.partial.stop_reason) == ("so far", "error")
    with pytest.raises(KeyError):
        await complete(provider, ASK)


async def test_events_can_be_taken_one_at_a_time():
    events = stream(Scripted(x.TextChunk("a")), ASK)
    assert isinstance(await anext(events), x.StartEvent)
    await events.aclose()
    assert [event async for event in events] == []
