"""`demo/echo`: a model that needs no account or network, and repeats the last user text."""

import re

from xdog_proxy.model.chunks import Chunk, StopChunk, TextChunk
from xdog_proxy.model.profile import Model
from xdog_proxy.model.request import Request, Text
from xdog_proxy.model.stops import StopFilter
from xdog_proxy.wire.protocols import PROTOCOLS

DEMO = "demo"
ECHO = f"{DEMO}/echo"
ECHO_MODEL = Model(id="echo", wire_id="echo", name="Echo", protocols=PROTOCOLS)

_MAX_PIECES = 200


def echo(request: Request) -> list[Chunk]:
    said = [
        part.text
        for turn in request.turns
        if turn.role == "user"
        for part in turn.parts
        if isinstance(part, Text)
    ]
    words = re.split(r"(?= )", said[-1] if said else "", maxsplit=_MAX_PIECES)
    chunks: list[Chunk] = [*map(TextChunk, words), StopChunk("stop")]
    return StopFilter(request.stop).filter(chunks) if request.stop else chunks
