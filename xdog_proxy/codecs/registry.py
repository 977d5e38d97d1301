"""The codec of each protocol."""

from xdog_proxy.codecs import anthropic, chat, responses
from xdog_proxy.codecs.base import Codec
from xdog_proxy.wire.protocols import CHAT, MESSAGES, RESPONSES, Protocol

CODECS: dict[Protocol, Codec] = {
    MESSAGES: anthropic.CODEC,
    RESPONSES: responses.CODEC,
    CHAT: chat.CODEC,
}
