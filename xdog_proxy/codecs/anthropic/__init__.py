"""Anthropic Messages."""

from xdog_proxy.codecs.anthropic import native, read_reply, read_request, write_reply, write_request
from xdog_proxy.codecs.base import Codec

CODEC = Codec(
    strict=False,
    read_request=read_request.read,
    write_request=write_request.write,
    reader=read_reply.MessagesReader,
    writer=write_reply.MessagesWriter,
    watcher=native.MessagesWatcher,
    turn_facts=native.turn_facts,
    open_envelopes=native.open_envelopes,
    forget_reasoning=native.forget_reasoning,
)
