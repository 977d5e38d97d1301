"""`xdog-ai embed`"""

import asyncio
from argparse import Namespace

from xdog_proxy.cli import terminal
from xdog_proxy.cli.asking import named_models, piped_text
from xdog_proxy.errors import RequestError
from xdog_proxy.library.embeddings import embed
from xdog_proxy.library.remote import RemoteModel
from xdog_proxy.providers.demo import ECHO
from xdog_proxy.providers.routing import Router
from xdog_proxy.wire.json import dumps
from xdog_proxy.wire.protocols import CHAT


def run(arguments: Namespace) -> None:
    registry, names, texts = named_models(arguments)
    # Not splitlines, which would also split at characters that are only text.
    texts = texts or [line.rstrip("\r") for line in piped_text().split("\n") if line.strip()]
    if not texts:
        raise RequestError("There is nothing to embed. Give texts after the model, or pipe lines.")
    # No failover: vectors from two models cannot be compared.
    vectors = asyncio.run(_embed(registry.router, names[0], texts))
    if arguments.json:
        pairs = zip(texts, vectors, strict=True)
        terminal.print_json([{"text": text, "embedding": vector} for text, vector in pairs], None)
    else:
        for vector in vectors:
            print(dumps(vector).decode())


async def _embed(router: Router, name: str, texts: list[str]) -> list[list[float]]:
    if name == ECHO:
        raise RequestError(f"{ECHO} cannot embed.")
    target = await router.resolve(name)
    return await embed(RemoteModel(target.provider.service, target.speaking(CHAT)), texts)
