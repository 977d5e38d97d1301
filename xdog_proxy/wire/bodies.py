"""Request bodies, read and written so that other threads can run meanwhile.

A call into C keeps the GIL to its end, so a thread that parsed a 20 MB history in one call would
still stall the event loop. These call back into Python along the way, where the GIL can pass.
"""

import msgspec

from xdog_proxy.wire.json import Json, dumps, loads

LARGE_BODY = 2**20
"""Work on a body of this size belongs in a thread."""

_PAUSES_PER_ARRAY = 32

# msgspec hands each `object` to the hook: here, every message and every tool.
_decode = msgspec.json.Decoder(
    dict[str, list[object] | Json | str | int | float | bool | None], dec_hook=lambda _, item: item
).decode


class _Pause(msgspec.Struct):
    item: object


def _resume(value: object) -> object:
    if type(value) is not _Pause:
        raise TypeError(f"JSON has no form for {type(value).__name__}")
    return value.item


def load_body(data: bytes) -> Json:
    """`data` must be known to hold an object."""
    document: Json = loads(data, _decode)
    return document


def dump_body(document: Json) -> bytes:
    paused = dict(document)
    for name, value in document.items():
        if type(value) is list and len(value) > _PAUSES_PER_ARRAY:
            paused[name] = items = list(value)
            stride = len(items) // _PAUSES_PER_ARRAY + 1
            items[::stride] = map(_Pause, items[::stride])
    return dumps(paused, _resume)
