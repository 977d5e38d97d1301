"""`GET /v1/models`, in one body that both official SDKs and the coding agents can read."""

import asyncio
import time

from msgspec.structs import replace

from xdog_proxy.errors import RequestError, XdogError
from xdog_proxy.model.profile import Model
from xdog_proxy.providers.demo import ECHO, ECHO_MODEL
from xdog_proxy.providers.registry import Registry
from xdog_proxy.wire.json import Json

_WAIT_SECONDS = 5


async def all_models(registry: Registry) -> Json:
    registry.fetch_catalogs()
    unlisted = (p.catalog for p in registry.providers.values() if not p.catalog.listed)
    await asyncio.gather(*(catalog.settle(_WAIT_SECONDS) for catalog in unlisted))
    real = {
        f"{name}/{model.id}": model
        for name, provider in registry.providers.items()
        for model in provider.models.values()
    }
    models = dict(real)
    for alias in registry.router.aliases:
        known = [real[name] for name in registry.router.candidates(alias) if name in real]
        models[alias] = _least_of(known) if known else Model(id=alias, wire_id=alias)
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
    router = registry.router
    candidates = router.candidates(name)
    known, failures = [], []
    for candidate in candidates:
        try:
            known.append(
                ECHO_MODEL if candidate == ECHO else (await router.resolve(candidate)).model
            )
        except XdogError as error:
            failures.append(error)
    if known:
        return _entry(name, _least_of(known)) | {"candidates": candidates}
    if (first := failures[0]).code == "model_not_found":
        # Here the model is the resource, and SDKs expect its absence to be a 404.
        raise RequestError(first.message, status_code=404, code=first.code, param="model")
    raise first


def _least_of(models: list[Model]) -> Model:
    """The first of a failover list, with limits that hold whichever of them answers."""
    return replace(
        models[0],
        context_window=min(filter(None, (m.context_window for m in models)), default=None),
        max_output_tokens=min(filter(None, (m.max_output_tokens for m in models)), default=None),
    )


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
        "lifecycle": "active",
        "protocols": model.protocols,
        "context_window": model.context_window,
        "max_output_tokens": model.max_output_tokens,
        # Anthropic's names for the same two limits.
        "max_input_tokens": model.context_window,
        "max_tokens": model.max_output_tokens,
    }
