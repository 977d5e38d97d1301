"""The config file: its shape, and messages that say how to mend it."""

import difflib
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from xdog_proxy.errors import ConfigError
from xdog_proxy.model.profile import Feature, ThinkingMode
from xdog_proxy.providers.demo import DEMO
from xdog_proxy.providers.presets import PRESETS
from xdog_proxy.wire.protocols import GENERATE, Protocol

_MIB = 2**20
_RESERVED_HEADERS = ("host", "content-length", "transfer-encoding", "connection")


def checked_url(url: str) -> str:
    url = url.strip().rstrip("/")
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna")
        well_formed = parts.scheme in ("http", "https") and host and parts.port != 0
    except ValueError:
        well_formed = False
    if not well_formed or re.search(r"[\s\0-\x1f]", url):
        raise ValueError("must be a URL such as https://llm.example.com/v1")
    if parts.username or parts.password or parts.query or parts.fragment:
        raise ValueError("must hold no password or query; use api_key or headers")
    for route in GENERATE.values():
        if url.endswith(route):
            raise ValueError(f"must not end in {route}, which is appended for you")
    return url


def checked_secret(text: str) -> str:
    if not (text := text.strip()).isascii() or not text.isprintable():
        raise ValueError("holds a character that cannot go in a header; copy it again")
    return text


def _literal(text: str) -> str:
    if re.search(r"\$\{\w+}|\{env:\w+}|(?:^| )(?:\$[A-Z_]+|%[A-Z_]+%)$|^os\.environ/", text):
        raise ValueError("names a variable, and those are not expanded here; use api_key_env")
    return text


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise ValueError("must be the name of a variable; for the key itself use api_key")
    return name


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
        raise ValueError("is not a header name")
    if name.lower() in _RESERVED_HEADERS:
        raise ValueError("is set by the proxy itself; remove it")
    return name.lower()


def _provider_name(name: str) -> str:
    if name == DEMO or not re.fullmatch(r"[\w.-]+", name):
        raise ValueError(f"must be named with letters, digits, . _ and -, and not {DEMO}")
    return name


def _preset(name: str) -> str:
    if name not in PRESETS:
        raise ValueError(f"must be one of {', '.join(PRESETS)}")
    return name


_OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
_Secret = Annotated[str, AfterValidator(checked_secret), AfterValidator(_literal)]
_Name = Annotated[str, Field(min_length=1)]
_Count = Annotated[int, Field(gt=0)]
_Seconds = Annotated[float, Field(gt=0, le=10**7)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)


class ModelConfig(_Table):
    wire_id: _Name | None = None
    protocols: Annotated[list[Protocol], _OneOrMore] | None = None
    context_window: _Count | None = None
    max_output_tokens: _Count | None = None
    efforts: Annotated[list[str], _OneOrMore] | None = None
    thinking: Annotated[list[ThinkingMode], _OneOrMore] | None = None
    sampling: bool | None = None
    vision: bool | None = None


class ProviderConfig(_Table):
    preset: Annotated[str, AfterValidator(_preset)] | None = None
    base_url: Annotated[str, AfterValidator(checked_url)] | None = None
    protocols: Annotated[list[Protocol], Field(min_length=1), _OneOrMore] | None = None
    api_key: _Secret | None = Field(default=None, repr=False)
    api_key_env: Annotated[str, AfterValidator(_variable)] | None = None
    headers: dict[Annotated[str, AfterValidator(_header_name)], _Secret] = Field(
        default={}, repr=False
    )
    ca_file: str | None = None
    unsupported: Annotated[list[Feature], _OneOrMore] = []
    models: dict[str, ModelConfig] = {}

    @model_validator(mode="after")
    def _one_key(self) -> Self:
        if self.api_key and self.api_key_env:
            raise ValueError("has both api_key and api_key_env; keep one")
        return self


class Limits(_Table):
    head_bytes: _Count = 64 * 1024
    body_bytes: _Count = 64 * _MIB
    event_bytes: _Count = 32 * _MIB
    reply_bytes: _Count = 256 * _MIB
    request_seconds: _Seconds = 30
    idle_seconds: _Seconds = 300
    stalled_client_seconds: _Seconds = 600
    connect_seconds: _Seconds = 10
    silence_seconds: _Seconds = 600
    heartbeat_seconds: _Seconds = 12
    shutdown_seconds: _Seconds = 30


class Config(_Table):
    translate_chat: bool = False
    providers: dict[Annotated[str, AfterValidator(_provider_name)], ProviderConfig] = {}
    aliases: dict[str, Annotated[list[_Name], Field(min_length=1), _OneOrMore]] = {}
    limits: Limits = Field(default_factory=Limits.model_construct)


def load_config(path: Path) -> Config:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(
            f'{path} is not valid TOML: {error}. Text needs plain "quotes", and so does a name '
            "with a dot, colon, slash or star in it; a Windows path needs 'single quotes'. "
            "Pasted text may hide curly quotes or no-break spaces."
        ) from None
    try:
        return Config.model_validate(document)
    except ValidationError as error:
        problems = (_problem(found) for found in error.errors(include_url=False))
        raise ConfigError("\n".join(f"{path}: {problem}" for problem in problems)) from None


def _problem(found: Any) -> str:
    """Built from keys alone: a value may be a secret."""
    keys = [key for key in found["loc"] if isinstance(key, str) and key != "[key]"]
    where = ".".join(key if re.fullmatch(r"[\w-]+", key) else ascii(key) for key in keys)
    is_table = isinstance(found["input"], dict)
    if is_table and (keys[0] == "aliases" or keys[2:3] == ["models"]) and found["input"]:
        return f'{where} is a table here. Put a name that has a dot in "quotes".'
    if len(keys) > 1 and keys[-1] == "translate_chat":  # As when it is added to the end.
        return f"{where} belongs at the top of the file, above every [table]."
    if found["type"] in ("dict_type", "model_type") and "headers" not in keys:
        named = ".NAME" if keys == ["providers"] or keys[2:] == ["models"] else ""
        return f"{where} should be a table, under a heading in single brackets: [{where}{named}]."
    if found["type"] != "extra_forbidden":
        return f"{where} {_expectation(found)}."
    tables: dict[int, type[_Table]] = {1: Config, 2: Limits, 3: ProviderConfig}
    table = tables.get(len(keys), ModelConfig)
    if table is Config and keys[-1] in ("host", "port"):
        return f"{where} is not a setting. Use `xdog-ai proxy --{where}`."
    if table is ProviderConfig and keys[-1] in ModelConfig.model_fields:
        return f"{where} belongs under a [{where.rpartition('.')[0]}.models.NAME] heading."
    if close := difflib.get_close_matches(keys[-1].lower(), table.model_fields, 1):
        return f"{where} is not a setting. Did you mean {close[0]}?"
    if table is Config and keys[-1] in ProviderConfig.model_fields:
        return f"{where} belongs under a [providers.NAME] heading."
    if table is ProviderConfig and is_table:
        return f'{where} is a table here. Put a name that has a dot in "quotes".'
    if table is Config and is_table:
        return f"{where} is not a setting. Did you mean [providers.{where}]?"
    return f"{where} is not a setting. This table takes {', '.join(table.model_fields)}."


def _expectation(found: Any) -> str:
    kind = found["type"]
    if kind in ("int_type", "float_type", "bool_type") and isinstance(found["input"], str):
        return f"should be {'true or false' if kind == 'bool_type' else 'a number'}, with no quotes"
    if kind == "list_type":
        return 'should be "text" in quotes, or a ["list", "of", "texts"]'
    if kind.endswith("too_short"):
        return "should not be empty"
    message = found["msg"].removeprefix("Value error, ").replace("Input should", "should")
    return re.sub("a valid dictionary.*", "a table", message)
