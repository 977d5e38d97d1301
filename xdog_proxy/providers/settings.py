"""Decides which providers are active, from the config, the logins and the environment."""

import difflib
import os
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from xdog_proxy.errors import ConfigError
from xdog_proxy.model.profile import Feature
from xdog_proxy.providers.config import Config, ModelConfig, ProviderConfig, checked_secret
from xdog_proxy.providers.credentials import Login
from xdog_proxy.providers.presets import GENERIC, PRESETS, Preset
from xdog_proxy.upstream.exchange import UpstreamLimits
from xdog_proxy.wire.protocols import Protocol


class Settings(Struct, frozen=True, kw_only=True):
    name: str
    why: str
    """What made it active."""
    preset: Preset
    base_url: str | None
    """None for Copilot, whose token names the address."""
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
    base_url = table.base_url or stored.base_url or preset.base_url

    # Under another name, a preset is lent only for its quirks: its key stays with its own host.
    owns_variable = not stored.api_key and (name in PRESETS or base_url == preset.base_url)
    variable = table.api_key_env or (preset.key_variable if owns_variable else None)
    key = table.api_key or (os.environ.get(variable) if variable else stored.api_key)
    problem = github_token = None
    try:
        key = key and checked_secret(key)
    except ValueError as error:
        key, problem = None, f"The key of {name} {error}."

    if preset.uses_github and not (key and base_url):  # Only GitHub can say where the API is.
        key, github_token = None, key or stored.github_token
    if not base_url and not preset.uses_github:
        if preset is not GENERIC:
            problem = f"{name} has no address. Set its base_url, or log in with --base-url."
        elif name in config.providers:
            raise ConfigError(f"{path}: providers.{name}.base_url is missing. {_hint(name)}")
        else:
            problem = f"{name} has a login but no base_url. Run `xdog-ai logout {name}`."
    elif key or github_token or problem:
        pass
    elif table.api_key_env:
        # Anything but capitals might be a key, put there by mistake.
        shown = table.api_key_env if table.api_key_env.isupper() else "its api_key_env variable"
        problem = f"{name} has no key: {shown} is not set."
    elif not (preset.local or table.base_url or stored.base_url):
        either = f", or set {variable}" if variable else ""
        problem = f"{name} has no login. Run `xdog-ai login {name}`{either}."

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


def _hint(name: str) -> str:
    if close := difflib.get_close_matches(name.lower(), PRESETS, 1, cutoff=0.7):
        return f"Did you mean providers.{close[0]}?"
    return f"Add it, or name a preset: {', '.join(PRESETS)}."


def _ca_file(name: str, table: ProviderConfig, path: Path | None) -> str | None:
    if not table.ca_file or path is None:
        return None
    # Unlike their counterparts in pathlib, these two never raise.
    file = path.parent / os.path.expanduser(table.ca_file)  # noqa: PTH111
    if not os.path.isfile(file):  # noqa: PTH113
        raise ConfigError(f"{path}: providers.{name}.ca_file names {file}, which does not exist.")
    return str(file.resolve())
