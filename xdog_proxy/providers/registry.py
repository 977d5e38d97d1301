"""The config and the providers in force, kept in step with their files."""

import time
from pathlib import Path

from xdog_proxy.providers.config import Config, load_config
from xdog_proxy.providers.credentials import load_logins
from xdog_proxy.providers.files import config_file, credentials_file
from xdog_proxy.providers.provider import Provider
from xdog_proxy.providers.routing import Router
from xdog_proxy.providers.settings import active_settings

_CHECK_SECONDS = 0.01


class Registry:
    config: Config
    router: Router

    def __init__(self, config_path: Path | None = None) -> None:
        self.config_path = config_path or config_file()
        self.providers: dict[str, Provider] = {}
        self._config_is_required = config_path is not None
        self._files = (self.config_path, credentials_file())
        self._stamps = list(map(_stamp, self._files))
        self._checked_at = 0.0
        self._load()

    def reload_if_edited(self) -> bool:
        """True if there was an edit. A broken one raises, once, and changes nothing."""
        now = time.monotonic()
        if now - self._checked_at < _CHECK_SECONDS:
            return False
        self._checked_at = now
        stamps = list(map(_stamp, self._files))
        if stamps == self._stamps:
            return False
        # Editors remove a file for a moment as they save it; key variables must not take over then.
        self._config_is_required = self._config_is_required or self._stamps[0] is not None
        self._stamps = stamps
        self._load()
        return True

    def fetch_catalogs(self) -> None:
        for provider in self.providers.values():
            provider.catalog.keep_fresh()

    def _load(self) -> None:
        path = self.config_path if self._config_is_required or self._stamps[0] else None
        config = load_config(path) if path else Config.model_construct()
        providers = {}
        for settings in active_settings(config, path, load_logins()):
            # An unchanged provider keeps its token, its catalog and what it has learnt.
            known = self.providers.get(settings.name)
            providers[settings.name] = (
                known if known and known.settings == settings else Provider(settings)
            )
        self.config, self.providers = config, providers
        self.router = Router(providers, config.aliases)


def _stamp(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino
