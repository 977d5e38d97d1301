"""OpenAI Responses."""

from xdog_proxy.codecs.base import Codec
from xdog_proxy.codecs.responses import native, read_reply, read_request, write_reply, write_request

CODEC = Codec(
    strict=True,
    overflow_is_an_event=True,
    read_request=read_request.read,
    write_request=write_request.write,
    reader=read_reply.ResponsesReader,
    writer=write_reply.ResponsesWriter,
    watcher=native.ResponsesWatcher,
    turn_facts=native.turn_facts,
    open_envelopes=native.open_envelopes,
    forget_reasoning=native.forget_reasoning,
)
