"""Reads a service's model list. Each names its limits in its own way, if at all."""

from typing import Any

from xdog_proxy.errors import ProtocolError
from xdog_proxy.model.fit import EFFORTS
from xdog_proxy.model.profile import Model, ThinkingMode
from xdog_proxy.wire.json import Json, count, dig, objects
from xdog_proxy.wire.protocols import CHAT, MESSAGES, RESPONSES, Protocol

# The first that is present wins, so an enforced prompt limit comes before a whole window.
_CONTEXT = (
    ("capabilities", "limits", "max_prompt_tokens"),
    ("capabilities", "limits", "max_context_window_tokens"),
    ("max_input_tokens",),
    ("context_window",),
    ("context_length",),
    ("max_context_length",),
    ("max_model_len",),
    ("meta", "n_ctx"),
    ("meta", "n_ctx_train"),
)
_OUTPUT = (
    ("capabilities", "limits", "max_output_tokens"),
    ("max_output_tokens",),
    ("max_completion_tokens",),
    ("top_provider", "max_completion_tokens"),
    ("max_tokens",),
)
_ENDPOINTS: dict[str, Protocol] = {
    "/v1/messages": MESSAGES,
    "/responses": RESPONSES,
    "/chat/completions": CHAT,
}
_DISABLED = "it is disabled; read its terms and enable it in your Copilot settings"


def read_models(page: Any, protocols: tuple[Protocol, ...], prefix: str) -> list[Model]:
    if not isinstance(page, list) and not (isinstance(page, dict) and "data" in page):
        raise ProtocolError("The reply to /models is not a list of models. Is the base URL right?")
    return [
        _model(entry, entry["id"].removeprefix(prefix), protocols)
        for entry in objects(page if isinstance(page, list) else page["data"])
        if isinstance(entry.get("id"), str) and dig(entry, "capabilities", "type") != "completion"
    ]


def _model(entry: Json, model_id: str, protocols: tuple[Protocol, ...]) -> Model:
    capabilities = entry.get("capabilities")
    name = entry.get("display_name") or entry.get("name")
    vision = dig(capabilities, "supports", "vision")
    if isinstance(endpoints := entry.get("supported_endpoints"), list):
        protocols = tuple(p for path, p in _ENDPOINTS.items() if path in endpoints) or protocols
    if (dig(capabilities, "type") or entry.get("type")) in ("embeddings", "embedding"):
        protocols = ()
    return Model(
        id=model_id,
        wire_id=model_id,
        name=name if isinstance(name, str) else None,
        protocols=protocols,
        created=count(entry, "created") or None,
        context_window=_first(entry, _CONTEXT),
        max_output_tokens=_first(entry, _OUTPUT),
        max_embedding_inputs=count(capabilities, "limits", "max_inputs") or None,
        efforts=_efforts(entry),
        thinking=_thinking(capabilities),
        vision=vision if isinstance(vision, bool) else None,
        # An unconfigured policy may inherit either state, so the service has the last word there.
        unavailable=_DISABLED if dig(entry, "policy", "state") == "disabled" else None,
    )


def _first(entry: Json, places: tuple[tuple[str, ...], ...]) -> int | None:
    return next(filter(None, (count(entry, *keys) for keys in places)), None)


def _efforts(entry: Json) -> tuple[str, ...] | None:
    if isinstance(supports := dig(entry, "capabilities", "supports"), dict):  # Copilot
        levels = supports.get("reasoning_effort")
        return tuple(map(str, levels)) if isinstance(levels, list) else ()
    if isinstance(effort := dig(entry, "capabilities", "effort"), dict):  # Anthropic
        return tuple(level for level in EFFORTS if dig(effort, level, "supported"))
    parameters = entry.get("supported_parameters")  # OpenRouter
    return () if isinstance(parameters, list) and "reasoning" not in parameters else None


def _thinking(capabilities: Any) -> tuple[ThinkingMode, ...] | None:
    supports, types = dig(capabilities, "supports"), dig(capabilities, "thinking", "types")
    offered: dict[ThinkingMode, object] = {
        "adaptive": dig(supports, "adaptive_thinking") or dig(types, "adaptive", "supported"),
        "budget": dig(supports, "max_thinking_budget") or dig(types, "enabled", "supported"),
    }
    modes = tuple(mode for mode, is_offered in offered.items() if is_offered)
    return modes if modes or types else None
