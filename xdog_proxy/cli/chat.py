"""`xdog-ai chat`"""

import asyncio
import base64
import contextlib
import mimetypes
import sys
from argparse import Namespace
from collections.abc import AsyncIterator
from pathlib import Path

from xdog_proxy.cli import terminal
from xdog_proxy.cli.asking import named_models, question, report_ending
from xdog_proxy.errors import RequestError, XdogError
from xdog_proxy.library.conversion import to_request, whole_characters
from xdog_proxy.library.events import (
    DoneEvent,
    ErrorEvent,
    TextDeltaEvent,
    ThinkDeltaEvent,
    ThinkEndEvent,
)
from xdog_proxy.library.messages import ContentPart, Context, ImagePart, Message, TextPart
from xdog_proxy.library.remote import RemoteModel
from xdog_proxy.library.streaming import complete, stream
from xdog_proxy.model.chunks import Chunk, UsageChunk
from xdog_proxy.providers.demo import ECHO, echo
from xdog_proxy.providers.routing import Router
from xdog_proxy.proxy.failover import is_final, tells_more

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class _NamedModels:
    """A provider that tries each model in turn, until one begins to answer."""

    def __init__(self, router: Router, names: list[str], effort: str | None) -> None:
        self._router = router
        self._names = names
        self._controls = {"effort": effort, "summary": None if effort in (None, "none") else "auto"}

    async def stream_raw(self, context: Context) -> AsyncIterator[Chunk]:
        failure: XdogError | None = None
        for name in self._names:
            if name == ECHO:
                for chunk in echo(to_request(context)):
                    yield chunk
                return
            begun = False
            try:
                model = await self._model(name, context)
                async with contextlib.aclosing(model.stream_raw(context)) as chunks:
                    async for chunk in chunks:
                        begun = begun or not isinstance(chunk, UsageChunk)
                        yield chunk
                return
            except XdogError as error:
                if begun or is_final(error):
                    raise
                if failure is None or tells_more(error):
                    failure = error
                if name != self._names[-1]:
                    terminal.tell(f"{name} could not answer: {terminal.describe(error)}", "dim")
        assert failure is not None
        raise failure

    async def check(self) -> None:
        """Fails unless one of the models exists."""
        failures = []
        for name in self._names:
            try:
                if name != ECHO:
                    await self._router.resolve(name)
                return
            except XdogError as error:
                failures.append(error)
        raise failures[0]

    async def _model(self, name: str, context: Context) -> RemoteModel:
        target = await self._router.resolve(name)
        # Only a conversation would ever read the cache that a marker pays to write.
        controls = self._controls | {"add_cache_marks": len(context.messages) > 1}
        model = RemoteModel(target.provider.service, target.preferred(), controls)
        if name != self._names[-1]:
            model.max_retries = 0
        return model


def run(arguments: Namespace) -> int:
    registry, names, words = named_models(arguments)
    models = _NamedModels(registry.router, names, arguments.effort)
    context = Context(system=arguments.system)
    images: list[ContentPart] = [_image(path) for path in arguments.image]
    prompt = question(words)
    answer = _print_as_json if arguments.json else _print_as_it_comes
    # One loop for the whole conversation keeps its connection and token.
    with asyncio.Runner() as runner:
        if prompt:
            context.messages.append(Message("user", [*images, TextPart(prompt)]))
            return report_ending(runner.run(answer(models, context)))
        if not sys.stdin.isatty():
            raise RequestError("There is no prompt. Give one after the model, or pipe it in.")
        runner.run(models.check())
        terminal.tell(f"Talking to {', else '.join(names)}. Ctrl-D ends the conversation.", "dim")
        while (line := _read_line()) is not None:
            context.messages.append(Message("user", [*images, TextPart(line)]))
            try:
                context.messages.append(runner.run(answer(models, context)))
            except XdogError as error:
                context.messages.pop()
                terminal.complain(error)
            else:
                images = []
                report_ending(context.messages[-1])
    return 0


def _read_line() -> str | None:
    with contextlib.suppress(ImportError):  # Windows edits lines without it.
        import readline  # noqa: F401
    try:
        while True:
            if not sys.stdout.isatty():
                terminal.tell("> ", end="")
            if line := input("> " if sys.stdout.isatty() else "").strip():
                return line
    except EOFError:
        terminal.tell("")
        return None


def _image(path: Path) -> ImagePart:
    mimetypes.add_type("image/webp", ".webp")
    kind = mimetypes.guess_type(path)[0]
    try:
        data = path.read_bytes()
    except OSError as error:
        raise RequestError(f"Cannot read {path}: {error.strerror}.") from None
    if kind not in _IMAGE_TYPES:
        raise RequestError(f"{path} must be a .png, .jpg, .gif or .webp image.")
    return ImagePart(base64.b64encode(data).decode(), kind)


async def _print_as_json(models: _NamedModels, context: Context) -> Message:
    message = await complete(models, context)
    terminal.print_json({"text": message.extract_text(), **message.model_dump(exclude_none=True)})
    return message


async def _print_as_it_comes(models: _NamedModels, context: Context) -> Message:
    last_text, half = "\n", ""
    try:
        async for event in stream(models, context):
            match event:
                case TextDeltaEvent(last_text):
                    text, half = _split_off_half(half + last_text)
                    print(terminal.plain(text), end="", flush=True)
                case ThinkDeltaEvent(thought):
                    thought, half = _split_off_half(half + thought)
                    terminal.tell(thought, "dim", end="")
                case ThinkEndEvent(thought) if thought:
                    terminal.tell("\n")
                case ErrorEvent(error):
                    raise error
                case DoneEvent(message):
                    reply = message
    finally:
        if not last_text.endswith("\n"):
            print(flush=True)
    return reply


def _split_off_half(text: str) -> tuple[str, str]:
    """The whole characters, and the first half of an emoji whose second is in the next delta."""
    cut = len(text) - ("\ud800" <= text[-1:] <= "\udbff")
    return whole_characters(text[:cut]), text[cut:]
