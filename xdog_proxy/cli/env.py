"""`xdog-ai env`"""

import contextlib
import os
import re
import shlex
import sys
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import httpx

from xdog_proxy.cli.agents import Choice, Launch, Setup, launch_for
from xdog_proxy.errors import ConfigError
from xdog_proxy.proxy.guard import is_loopback
from xdog_proxy.wire.json import Json, dig

_NO_KEY = "unused"  # Agents will not start without one.
_WAIT_SECONDS = 30


@dataclass(frozen=True)
class _Shell:
    quote: Callable[[str], str]
    assign: str
    remove: str
    wrap: str
    """Defines a function that adds flags to a program of the same name."""


# Each statement ends in `;`, so that output whose lines were joined still runs.
_SHELLS = {
    "sh": _Shell(
        shlex.quote,
        "export {name}={value};",
        "unset {name};",
        '_xdog_{name}() {{ command {name} {flags} "$@"; }};\n'
        # Without `function`, which plain sh lacks, an alias of the name would be expanded here.
        "eval ${{BASH_VERSION+function}} ${{ZSH_VERSION+function}} "
        "'{name} () {{ _xdog_{name} \"$@\"; }}';",
    ),
    "fish": _Shell(
        lambda text: "'" + re.sub(r"['\\]", r"\\\g<0>", text) + "'",
        "set -gx {name} {value};",
        "set -e {name};",
        "function {name}; command {name} {flags} $argv; end;",
    ),
    "powershell": _Shell(
        # Typographic quotes end a string too.
        lambda text: "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", text) + "'",
        "$env:{name} = {value};",
        "$env:{name} = $null;",
        "function global:{name} {{ "
        "$program = @(Get-Command {name} -CommandType Application)[0]; "
        "if ($MyInvocation.ExpectingInput) {{ $input | & $program {flags} @args }} "
        "else {{ & $program {flags} @args }} }};",
    ),
}


def run(arguments: Namespace) -> None:
    url = _proxy_url(arguments.url or f"http://127.0.0.1:{arguments.port}")
    key = (arguments.api_key or os.environ.get("XDOG_API_KEY", "")).strip() or _NO_KEY
    if not (key.isascii() and key.isprintable()):
        raise ConfigError("The proxy's key must be printable ASCII.")
    with httpx.Client(
        base_url=url,
        headers={"authorization": f"Bearer {key}"},
        timeout=_WAIT_SECONDS,
        trust_env=not is_loopback(httpx.URL(url).host) or url.startswith("https"),
    ) as proxy:
        model = _choose(proxy, arguments.model)
        small = _choose(proxy, arguments.small_model) if arguments.small_model else model
    launch = launch_for(arguments.client, Setup(url, key, model, small, os.environ))
    print(_script(_SHELLS[arguments.shell or _usual_shell()], arguments.client, launch))


def _proxy_url(text: str) -> str:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or url.userinfo or url.query:
        raise ConfigError("--url must look like http://HOST:PORT.")
    return str(url).rstrip("/").removesuffix("/v1")


def _choose(proxy: httpx.Client, name: str) -> Choice:
    entry = _describe(proxy, name)
    entries = [entry]
    for candidate in entry.get("candidates", [])[1:]:
        # The proxy passes over a model that it cannot find, too.
        with contextlib.suppress(ConfigError):
            entries.append(_describe(proxy, candidate))
    return Choice.of(name, entries)


def _describe(proxy: httpx.Client, name: str) -> Json:
    try:
        reply = proxy.get(f"/v1/models/{quote(name, safe='', errors='replace')}")
    except httpx.HTTPError as error:
        raise ConfigError(
            f"No proxy answers at {proxy.base_url} ({error}). "
            "Start one with `xdog-ai proxy`, or name yours with --port or --url."
        ) from None
    try:
        document = reply.json()
    except ValueError:
        document = None
    if reply.status_code == 401 and "www-authenticate" in reply.headers:
        raise ConfigError("The proxy's key is missing or wrong. Set XDOG_API_KEY, or --api-key.")
    if isinstance(message := dig(document, "error", "message"), str):
        raise ConfigError(message)
    if not isinstance(document, dict) or "protocols" not in document:
        raise ConfigError(f"What answers at {proxy.base_url} is not an xdog-ai proxy.")
    return document


def _usual_shell() -> str:
    if shell := os.environ.get("SHELL"):
        return {"fish": "fish", "pwsh": "powershell"}.get(Path(shell).stem, "sh")
    return "powershell" if sys.platform == "win32" else "sh"


def _script(shell: _Shell, client: str, launch: Launch) -> str:
    lines = [shell.remove.format(name=name) for name, v in launch.variables.items() if v is None]
    lines += [
        shell.assign.format(name=name, value=shell.quote(value))
        for name, value in launch.variables.items()
        if value is not None
    ]
    if launch.flags:
        lines.append(shell.wrap.format(name=client, flags=" ".join(map(shell.quote, launch.flags))))
    return "\n".join(lines)
