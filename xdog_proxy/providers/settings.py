"""Decides which providers are active, from the config, the logins and the environment."""

import os
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from xdog_proxy.errors import ConfigError
from xdog_proxy.model.profile import Feature
from xdog_proxy.providers.config import Config, ModelConfig, ProviderConfig, checked_secret
from xdog_proxy.providers.credentials import Login
from xdog_proxy.providers.presets import COPILOT, GENERIC, PRESETS, Preset
from xdog_proxy.upstream.exchange import UpstreamLimits
from xdog_proxy.wire.protocols import Protocol


class Settings(Struct, frozen=True, kw_only=True):
    name: str
    why: str
    """What made it active."""
    preset: Preset
    base_url: str | None
    """None only for a Copilot login, whose token names the address."""
    protocols: tuple[Protocol, ...]
    protocols_are_chosen: bool
    api_key: str | None
    github_token: str | None
    github_url: str | None
    headers: Mapping[str, str]
    ca_file: str | None
    unsupported: frozenset[Feature]
    models: Mapping[str, ModelConfig]
    limits: UpstreamLimits
    problem: str | None
    """Why it cannot be used yet, and what to do."""

    def __repr__(self) -> str:
        return f"Settings({self.name!r})"


def active_settings(
    config: Config, path: Path | None, logins: Mapping[str, Login]
) -> list[Settings]:
    """`path` is the config file's, or None if there is none."""
    names = list(dict.fromkeys([*config.providers, *logins]))
    if path is None and not logins:
        names = [
            name
            for name, preset in PRESETS.items()
            if preset.base_url and os.environ.get(preset.key_variable or "", "").strip()
        ]
    return [settings_for(name, config, path, logins.get(name)) for name in names]


def settings_for(name: str, config: Config, path: Path | None, login: Login | None) -> Settings:
    table = config.providers.get(name) or ProviderConfig.model_construct()
    preset = PRESETS.get(table.preset or name, GENERIC)
    stored = login or Login()
    is_copilot = preset is PRESETS[COPILOT]

    variable = table.api_key_env or (None if stored.api_key else preset.key_variable)
    key = table.api_key or (os.environ.get(variable) if variable else stored.api_key)
    github_token = stored.github_token if is_copilot and not key else None
    base_url = table.base_url or stored.base_url or (None if github_token else preset.base_url)
    problem = None
    if not base_url and not github_token:
        if name in config.providers:
            raise ConfigError(
                f"{path}: providers.{name}.base_url is missing. Add it, "
                f"or name a preset: {', '.join(p for p in PRESETS if PRESETS[p].base_url)}."
            )
        problem = f"{name} has a login but no base_url. Run `xdog-ai logout {name}`."
    elif not key and table.api_key_env:
        problem = f"{name} has no key: the variable that its api_key_env names is not set."
        if table.api_key_env.isupper():  # Anything else might be a key, put there by mistake.
            problem = f"{name} has no key: {table.api_key_env} is not set."
    elif not (key or github_token or preset.local or table.base_url):
        either = f", or set {variable}" if variable else ""
        problem = f"{name} has no login. Run `xdog-ai login {name}`{either}."
    try:
        key = key and checked_secret(key)
    except ValueError as error:
        problem = f"The key of {name} {error}."

    reasons = ["the config file"] * (name in config.providers) + ["a login"] * bool(login)
    limits = config.limits
    return Settings(
        name=name,
        why=" and ".join(reasons) or str(variable),
        preset=preset,
        base_url=base_url,
        protocols=tuple(table.protocols or preset.protocols),
        protocols_are_chosen=table.protocols is not None,
        api_key=key or None,
        github_token=github_token,
        github_url=stored.github_url,
        headers=table.headers,
        ca_file=_ca_file(name, table, path),
        unsupported=frozenset(table.unsupported),
        models=table.models,
        limits=UpstreamLimits(
            limits.connect_seconds, limits.silence_seconds, limits.event_bytes, limits.reply_bytes
        ),
        problem=problem,
    )


def _ca_file(name: str, table: ProviderConfig, path: Path | None) -> str | None:
    if not table.ca_file or path is None:
        return None
    file = path.parent / Path(table.ca_file).expanduser()
    if not file.is_file():
        raise ConfigError(f"{path}: providers.{name}.ca_file names {file}, which does not exist.")
    return str(file.resolve())
