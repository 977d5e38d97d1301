"""The three generation protocols, and the operations that a service offers."""

from typing import Final, Literal

Protocol = Literal["anthropic-messages", "openai-responses", "openai-completions"]

MESSAGES: Final = "anthropic-messages"
RESPONSES: Final = "openai-responses"
CHAT: Final = "openai-completions"
PROTOCOLS: Final[tuple[Protocol, ...]] = (MESSAGES, RESPONSES, CHAT)

GENERATE: Final[dict[Protocol, str]] = {
    MESSAGES: "/messages",
    RESPONSES: "/responses",
    CHAT: "/chat/completions",
}
COUNT_TOKENS: Final = "/messages/count_tokens"
COMPACT: Final = "/responses/compact"
EMBEDDINGS: Final = "/embeddings"
MODELS: Final = "/models"
