"""The services that need only a name, each with its quirks."""

from msgspec import Struct

from xdog_proxy.model.profile import Feature, Profile
from xdog_proxy.wire.protocols import (
    CHAT,
    COUNT_TOKENS,
    GENERATE,
    MESSAGES,
    MODELS,
    RESPONSES,
    Protocol,
)


class Preset(Struct, frozen=True):
    base_url: str | None
    key_variable: str | None
    protocols: tuple[Protocol, ...]
    """In order of preference."""
    profile: Profile = Profile()
    local: bool = False
    """It runs on the user's own machine, and needs no key."""
    uses_github: bool = False
    """Its login is a GitHub token, and GitHub names its address."""
    lists_callable_models: bool = True
    model_prefix: str = ""
    """What its model list puts before every id."""
    key_check_path: str | None = None
    """A path that needs the key, where the model list does not."""


GENERIC = Preset(None, None, (CHAT,), local=True)

_BEARER = b"authorization"
_THREE_LEVELS = ("low", "medium", "high")
_OPENAI_ONLY: frozenset[Feature] = frozenset(
    {"documents", "metadata", "service_tier", "verbosity", "web_search"}
)
_OPENAI = Profile(
    key_header=_BEARER,
    # Reasoning models refuse the older name.
    limit_field="max_completion_tokens",
    mid_system_role="developer",
)


def _compatible(*unsupported: Feature, **quirks: object) -> Profile:
    usual = {"key_header": _BEARER, "counts_tokens": False, "rewords_overflow": True}
    return Profile(unsupported=_OPENAI_ONLY.union(unsupported), **usual | quirks)  # type: ignore[arg-type]


PRESETS: dict[str, Preset] = {
    "copilot": Preset(
        None,
        None,
        (CHAT,),
        Profile(
            key_header=_BEARER,
            paths={path: f"/v1{path}" for path in (GENERATE[MESSAGES], COUNT_TOKENS)},
            compacts=False,
            unsupported=frozenset({"service_tier"}),
            max_embedding_inputs=512,
            cache_field="copilot_cache_control",
            rewords_overflow=True,
            reshapes_errors=True,
            rotates_ids=True,
            restores_messages_model=True,
            learns_refusals=True,
            describes_turns=True,
            bare_embeddings=True,
        ),
        uses_github=True,
    ),
    "openai": Preset("https://api.openai.com/v1", "OPENAI_API_KEY", (RESPONSES, CHAT), _OPENAI),
    "anthropic": Preset(
        "https://api.anthropic.com/v1",
        "ANTHROPIC_API_KEY",
        (MESSAGES,),
        Profile(key_header=b"x-api-key", paths={MODELS: f"{MODELS}?limit=1000"}),
    ),
    "openrouter": Preset(
        "https://openrouter.ai/api/v1",
        "OPENROUTER_API_KEY",
        (CHAT, RESPONSES, MESSAGES),
        Profile(key_header=_BEARER, counts_tokens=False, rewords_overflow=True),
        key_check_path="/key",
    ),
    "deepseek": Preset(
        "https://api.deepseek.com",
        "DEEPSEEK_API_KEY",
        (CHAT, RESPONSES, MESSAGES),
        _compatible(
            key_header=None,
            paths={GENERATE[MESSAGES]: "/anthropic/v1/messages"},
            requires_reasoning=True,
            thinking_switch=True,
        ),
    ),
    "gemini": Preset(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        (CHAT,),
        _compatible(
            "user",
            efforts=_THREE_LEVELS,
            max_embedding_inputs=100,
            # Google's documented stand-in, for calls that another model made.
            unsigned_call_extra={
                "google": {"thought_signature": "skip_thought_signature_validator"}
            },
        ),
        model_prefix="models/",
    ),
    "groq": Preset(
        "https://api.groq.com/openai/v1",
        "GROQ_API_KEY",
        (CHAT,),
        _compatible(efforts=_THREE_LEVELS, learns_refusals=True),
    ),
    "mistral": Preset(
        "https://api.mistral.ai/v1",
        "MISTRAL_API_KEY",
        (CHAT,),
        _compatible(
            "user",
            efforts=(),
            asks_for_usage=False,
            call_id_length=9,
            max_embedding_inputs=128,
            learns_refusals=True,
        ),
    ),
    "xai": Preset(
        "https://api.x.ai/v1",
        "XAI_API_KEY",
        (RESPONSES, CHAT),
        Profile(
            key_header=_BEARER,
            output_excludes_reasoning=True,
            rewords_overflow=True,
            learns_refusals=True,
        ),
    ),
    "together": Preset("https://api.together.ai/v1", "TOGETHER_API_KEY", (CHAT,), _compatible()),
    "azure": Preset(
        None,
        "AZURE_OPENAI_API_KEY",
        (RESPONSES, CHAT),
        _OPENAI,
        # It lists base models, but is called by the names of deployments.
        lists_callable_models=False,
    ),
    # Local servers gained Responses and Messages only lately, so Chat is their default.
    "ollama": Preset(
        "http://localhost:11434/v1",
        None,
        (CHAT,),
        _compatible(
            "tool_choice", "image_urls", efforts=("none", *_THREE_LEVELS), learns_refusals=True
        ),
        local=True,
    ),
    "llamacpp": Preset("http://localhost:8080/v1", None, (CHAT,), _compatible(), local=True),
    "vllm": Preset(
        "http://localhost:8000/v1",
        "VLLM_API_KEY",
        (CHAT,),
        _compatible(efforts=_THREE_LEVELS),
        local=True,
    ),
    "lmstudio": Preset(
        "http://localhost:1234/v1", "LM_API_TOKEN", (CHAT,), _compatible(), local=True
    ),
}
