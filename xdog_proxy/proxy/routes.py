"""The paths that the proxy serves."""

from msgspec import Struct

from xdog_proxy.wire.protocols import (
    CHAT,
    COMPACT,
    COUNT_TOKENS,
    EMBEDDINGS,
    GENERATE,
    MESSAGES,
    RESPONSES,
    Protocol,
)

HEALTH = b"/health"
METRICS = b"/metrics"
MODELS = b"/v1/models"


class Route(Struct, frozen=True):
    """A POST that names a model."""

    protocol: Protocol
    operation: str
    required_array: str | None = None

    @property
    def generates(self) -> bool:
        return self.operation == GENERATE[self.protocol]


MODEL_ROUTES = {
    f"/v1{route.operation}".encode(): route
    for route in (
        Route(MESSAGES, GENERATE[MESSAGES], "messages"),
        Route(MESSAGES, COUNT_TOKENS, "messages"),
        Route(RESPONSES, GENERATE[RESPONSES]),
        Route(RESPONSES, COMPACT),
        Route(CHAT, GENERATE[CHAT], "messages"),
        Route(CHAT, EMBEDDINGS),
    )
}


def is_readable(path: bytes) -> bool:
    return path in (HEALTH, METRICS, MODELS) or path.startswith(MODELS + b"/")


def error_protocol(path: bytes, headers: dict[bytes, bytes]) -> Protocol:
    """Whose error shape the client expects."""
    if route := MODEL_ROUTES.get(path):
        return route.protocol
    return MESSAGES if b"/messages" in path or b"anthropic-version" in headers else CHAT
