"""The three provider classes, one for each protocol."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import urlsplit

from msgspec.structs import replace
from pydantic import ConfigDict, PositiveFloat, validate_call

from xdog_proxy.errors import ConfigError
from xdog_proxy.library.remote import RemoteModel
from xdog_proxy.model.families import with_family_rules
from xdog_proxy.model.fit import Effort
from xdog_proxy.model.profile import Destination, Model
from xdog_proxy.model.request import NamedTool
from xdog_proxy.providers.config import checked_url
from xdog_proxy.providers.presets import GENERIC, PRESETS
from xdog_proxy.upstream.exchange import UpstreamLimits
from xdog_proxy.upstream.service import Access, Credential, Service
from xdog_proxy.wire.json import dig
from xdog_proxy.wire.protocols import CHAT, MESSAGES, RESPONSES, Protocol


class _Key(Credential):
    def __init__(self, access: Access, missing: str | None) -> None:
        super().__init__(access)
        self._missing = missing

    async def access(self) -> Access:
        if self._missing:
            raise ConfigError(f"There is no API key. Set {self._missing}, or pass api_key.")
        return self._access


class _ProtocolProvider(RemoteModel):
    _protocol: ClassVar[Protocol]
    _vendor: ClassVar[str]

    @validate_call(
        config=ConfigDict(defer_build=True, allow_inf_nan=False, hide_input_in_errors=True)
    )
    def __init__(
        self,
        model: str,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        thinking: Effort | Mapping[str, Any] | None = None,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_p: float | None = None,
        top_k: int | None = None,
        stop: str | Sequence[str] | None = None,
        tool_choice: str | None = None,
        cache: bool = False,
        extra_body: Mapping[str, Any] | None = None,
        extra_headers: Mapping[str, str] | None = None,
        max_retries: int = 2,
        timeout: PositiveFloat = 600,
        ca_file: str | Path | None = None,
    ) -> None:
        """
        `thinking` is an effort level, or Anthropic's thinking settings.
        `tool_choice` is `auto`, `none`, `required` or a tool's name.
        `cache` adds Anthropic's prompt-cache markers; the others cache by themselves.
        `extra_body` is laid over the request, as it is.
        `timeout` is the longest silence from the server, in seconds.
        """
        vendor = PRESETS[self._vendor]
        try:
            url = self._api_root(checked_url(base_url or vendor.base_url or ""))
        except ValueError as error:
            raise ConfigError(f"base_url {error}.") from None
        address = urlsplit(url).netloc
        # A known address brings its service's quirks, and its own key variable.
        known = (p for p in PRESETS.values() if urlsplit(p.base_url or "").netloc == address)
        preset = next((p for p in known if p.key_variable and not p.local), GENERIC)
        for variable in (preset.key_variable, vendor.key_variable):
            if api_key is None:
                api_key = os.environ.get(variable or "") or None
        headers = {k.lower().encode(): v.encode() for k, v in (extra_headers or {}).items()}
        missing = None if api_key or headers else preset.key_variable
        credential = _Key(Access(url, api_key and api_key.strip(), headers), missing)
        profile = replace(preset.profile, paths={})  # The caller's URL already leads to the routes.
        limits = UpstreamLimits(min(timeout, 10), timeout, silence_setting="timeout")

        thinks = thinking not in (None, "none") and dig(thinking, "type") != "disabled"
        plain_choice = tool_choice in (None, "auto", "none", "required")
        controls = {
            "effort": thinking if isinstance(thinking, str) else None,
            "thinking": dict(thinking) if isinstance(thinking, Mapping) else None,
            "summary": "auto" if thinks else None,
            "max_tokens": max_tokens,
            "temperature": temperature,
            "top_p": top_p,
            "top_k": top_k,
            "stop": list(filter(None, [stop] if isinstance(stop, str) else stop or ())),
            "tool_choice": tool_choice if plain_choice else NamedTool(tool_choice or ""),
            "add_cache_marks": cache,
        }
        # Only how a model thinks is looked up; every value that the caller gave goes as given.
        entry = Model(id=model, wire_id=model)
        family = with_family_rules(entry)
        entry = replace(entry, thinking=family.thinking, always_thinks=family.always_thinks)
        super().__init__(
            Service(credential, profile, limits, str(ca_file) if ca_file else None),
            Destination(self._protocol, address, entry, profile),
            controls,
            dict(extra_body or {}),
            max_retries,
        )

    @staticmethod
    def _api_root(url: str) -> str:
        return url


class OpenAIChatCompletions(_ProtocolProvider):
    """OpenAI's Chat Completions, or any compatible server. The key is `OPENAI_API_KEY`."""

    _protocol = CHAT
    _vendor = "openai"


class OpenAIResponses(_ProtocolProvider):
    """OpenAI's Responses. The key is `OPENAI_API_KEY`."""

    _protocol = RESPONSES
    _vendor = "openai"


class AnthropicMessages(_ProtocolProvider):
    """Anthropic's Messages. The key is `ANTHROPIC_API_KEY`; `base_url` may lack its `/v1`."""

    _protocol = MESSAGES
    _vendor = "anthropic"

    @staticmethod
    def _api_root(url: str) -> str:
        return url.removesuffix("/v1") + "/v1"
