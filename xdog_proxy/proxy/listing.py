"""`GET /v1/models`, in one body that both official SDKs and the coding agents can read."""

import asyncio
import time

from xdog_proxy.errors import RequestError
from xdog_proxy.model.profile import Model
from xdog_proxy.providers.demo import ECHO, ECHO_MODEL
from xdog_proxy.providers.registry import Registry
from xdog_proxy.wire.json import Json

_WAIT_SECONDS = 5


async def all_models(registry: Registry) -> Json:
    registry.fetch_catalogs()
    unlisted = (p.catalog for p in registry.providers.values() if not p.catalog.listed)
    await asyncio.gather(*(catalog.settle(_WAIT_SECONDS) for catalog in unlisted))
    models = {
        f"{name}/{model.id}": model
        for name, provider in registry.providers.items()
        for model in provider.models.values()
    }
    for alias in registry.router.aliases:
        first = registry.router.candidates(alias)[0]
        models[alias] = models.get(first) or Model(id=alias, wire_id=alias)
    entries = [_entry(name, model) for name, model in (models | {ECHO: ECHO_MODEL}).items()]
    return {
        "object": "list",
        "data": entries,
        "has_more": False,
        "first_id": entries[0]["id"],
        "last_id": entries[-1]["id"],
        # Codex wants this key. An entry in it would replace Codex's own instructions.
        "models": [],
    }


async def one_model(registry: Registry, name: str) -> Json:
    first = registry.router.candidates(name)[0]
    try:
        model = ECHO_MODEL if first == ECHO else (await registry.router.resolve(first)).model
    except RequestError as error:
        if error.code != "model_not_found":
            raise
        # Here the model is the resource, and SDKs expect its absence to be a 404.
        raise RequestError(error.message, status_code=404, code=error.code, param="model") from None
    return _entry(name, model)


def _entry(name: str, model: Model) -> Json:
    created = model.created if model.created and model.created < 2**33 else 0
    return {
        "id": name,
        "object": "model",
        "type": "model",
        "display_name": model.name or name,
        "owned_by": name.partition("/")[0] if "/" in name else "alias",
        "created": created,
        "created_at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(created)),
        "protocols": model.protocols,
        "context_window": model.context_window,
        "max_output_tokens": model.max_output_tokens,
        # Anthropic's names for the same two limits.
        "max_input_tokens": model.context_window,
        "max_tokens": model.max_output_tokens,
    }
