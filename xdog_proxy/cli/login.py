"""`xdog-ai login`"""

import asyncio
import difflib
import getpass
import shlex
import sys
import threading
from argparse import Namespace
from pathlib import Path

from xdog_proxy.cli import terminal
from xdog_proxy.errors import ConfigError, StatusError
from xdog_proxy.model.profile import Model
from xdog_proxy.providers.config import Config, checked_secret, checked_url, load_config
from xdog_proxy.providers.copilot.device_flow import sign_in
from xdog_proxy.providers.copilot.github import GitHub
from xdog_proxy.providers.credentials import Login, editing_logins, load_logins
from xdog_proxy.providers.files import config_file, credentials_file
from xdog_proxy.providers.presets import COPILOT, PRESETS
from xdog_proxy.providers.provider import Provider
from xdog_proxy.providers.settings import Settings, settings_for


def run(arguments: Namespace) -> None:
    name: str = arguments.name
    path: Path | None = arguments.config or (config_file() if config_file().exists() else None)
    config = load_config(path) if path else Config()
    if name not in PRESETS and name not in config.providers:
        raise _unknown(name, config)
    load_logins()  # A damaged file should stop us before the user has done any work.
    base_url = _url("--base-url", arguments.base_url)
    settings = settings_for(name, config, path, Login(base_url=base_url))
    if base_url and settings.base_url != base_url:
        raise ConfigError(f"{path} already sets the base_url of {name}. Change it there.")

    if settings.preset is PRESETS[COPILOT]:
        github_url = arguments.github_url
        if github_url and "://" not in github_url:
            github_url = f"https://{github_url}"
        github = GitHub(_url("--github-url", github_url), settings.ca_file)
        token = asyncio.run(sign_in(github, _show_code, lambda: terminal.tell(".", end="")))
        terminal.tell("")
        login = Login(base_url=base_url, github_token=token, github_url=github_url and github.url)
    elif arguments.github_url:
        raise ConfigError("--github-url is only for copilot.")
    elif not settings.base_url:
        raise ConfigError(f"{name} has no usual address. Give yours with --base-url.")
    else:
        login = Login(api_key=_read_key(settings), base_url=base_url)

    settings = settings_for(name, config, path, login)
    if login.api_key and settings.api_key != login.api_key:
        raise ConfigError(f"{path} already sets the key of {name}. Remove it there to use a login.")
    models = asyncio.run(_check(settings))
    with editing_logins() as logins:
        logins[name] = login
    usable = [model.id for model in models if model.protocols and not model.unavailable]
    example = shlex.quote(usable[0]) if usable else "MODEL"
    terminal.tell(f"Logged in to {name}, which lists {len(models)} models.", "green")
    terminal.tell(
        f"The login is in {credentials_file()}. Try:\n"
        f"  xdog-ai models {name}\n"
        f'  xdog-ai chat {name} {example} "Hello"\n'
        f"  xdog-ai run claude --model {name}/{example}"
    )


def _unknown(name: str, config: Config) -> ConfigError:
    names = [*PRESETS, *config.providers]
    close = difflib.get_close_matches(name.lower(), names, 1)
    return ConfigError(
        (f"There is no such provider. Did you mean {close[0]}? " if close else "")
        + f"You can log in to {', '.join(dict.fromkeys(names))}. "
        f"For any other server, add a [providers.NAME] table to {config_file()}."
    )


def _url(option: str, url: str | None) -> str | None:
    try:
        return checked_url(url) if url else None
    except ValueError as error:
        raise ConfigError(f"{option} {error}.") from None


def _show_code(page: str, code: str) -> None:
    terminal.tell(f"Open {page} and enter the code {code}", "bold")
    terminal.tell("Waiting for GitHub", end="")
    if sys.stdin.isatty() and sys.stderr.isatty() and page.startswith("https://"):
        import webbrowser

        threading.Thread(target=webbrowser.open, args=(page,), daemon=True).start()


def _read_key(settings: Settings) -> str | None:
    needs_key = not settings.preset.local or settings.name not in PRESETS
    if not sys.stdin.isatty():
        key = sys.stdin.buffer.readline().decode("utf-8-sig", errors="replace")
    elif needs_key:
        try:
            key = getpass.getpass(f"API key for {settings.name} (not shown): ")
        except EOFError:
            key = ""
    else:
        key = ""
    try:
        key = checked_secret(key)
    except ValueError as error:
        raise ConfigError(f"The key {error}.") from None
    if needs_key and not key:
        raise ConfigError("No key was given, so nothing was saved.")
    return key or None


async def _check(settings: Settings) -> list[Model]:
    provider = Provider(settings)
    try:
        if settings.preset.key_check_path:
            await provider.service.get(settings.preset.key_check_path, as_anthropic=False)
        return await provider.list_models()
    except StatusError as error:
        verdict = "refused the key" if error.status_code in (401, 403) else "listed no models"
        raise ConfigError(
            f"{settings.name} {verdict}, so nothing was saved. {terminal.describe(error)}"
        ) from None
