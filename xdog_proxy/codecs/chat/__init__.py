"""OpenAI Chat Completions."""

from xdog_proxy.codecs.base import Codec
from xdog_proxy.codecs.chat import native, read_reply, read_request, write_reply, write_request

CODEC = Codec(
    strict=True,
    read_request=read_request.read,
    write_request=write_request.write,
    reader=read_reply.ChatReader,
    writer=write_reply.ChatWriter,
    watcher=native.ChatWatcher,
    turn_facts=native.turn_facts,
    open_envelopes=native.open_envelopes,
    forget_reasoning=native.forget_reasoning,
)
