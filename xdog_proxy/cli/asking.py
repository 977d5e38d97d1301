"""What `chat`, `embed` and `search` share: finding the model that their first words name."""

import logging
import sys
from argparse import Namespace

from xdog_proxy.errors import RequestError
from xdog_proxy.providers.demo import DEMO
from xdog_proxy.providers.presets import PRESETS
from xdog_proxy.providers.registry import Registry


def named_models(arguments: Namespace) -> tuple[Registry, list[str], list[str]]:
    """The registry, the models to try in order, and the words that follow the model."""
    logging.basicConfig(format="xdog-ai: %(message)s")  # The library reports what it ignored.
    registry = Registry(arguments.config)
    name, words = arguments.provider, arguments.words
    is_provider = name in registry.providers or name in PRESETS or name == DEMO
    if is_provider and name not in registry.router.aliases:
        if not words:
            raise RequestError(f"Name a model too. `xdog-ai models {name}` lists them.")
        name, words = f"{name}/{words[0]}", words[1:]
    return registry, registry.router.candidates(name), words


def piped_text() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise RequestError("The piped input is not UTF-8 text.") from None


def question(words: list[str]) -> str:
    """The words given, then any piped input."""
    piped = piped_text().rstrip("\r\n")
    return "\n\n".join(text for text in (" ".join(words), piped) if text.strip())
