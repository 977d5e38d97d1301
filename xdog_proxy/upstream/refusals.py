"""Mends a call that a service refused for one named, optional thing.

A refusal means that nothing was generated, so sending again is safe. Whatever is dropped is
reported, and a beta or field is remembered, so that later calls leave it out from the start.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from xdog_proxy.codecs.registry import CODECS
from xdog_proxy.errors import StatusError
from xdog_proxy.upstream.call import Call
from xdog_proxy.wire.headers import BETA, tokens
from xdog_proxy.wire.json import Json, dumps, load_object, objects

_STALE_REASONING = re.compile(
    r"does not belong to this connection|bound to a different conversation"
    r"|Invalid `signature` in `thinking`|Encrypted content item_id did not match"
    r"|encrypted content .{0,600}could not be (?:verified|decrypted)"
)
_STALE_IDS = "does not belong to this connection"
_NAMED_BETAS = re.compile(r"unsupported beta header\(s\): ([\w ,.-]+)")
_SAFE_BETAS = (b"interleaved-thinking-", b"context-management-", b"advanced-tool-use-")
_EXTRA_INPUT = re.compile(r"(?<![\w.])([\w.]{1,200}): Extra inputs are not permitted")
_UNSUPPORTED = re.compile(r"unsupported|not supported|does not support", re.IGNORECASE)
_NAMED_IN_PROSE = re.compile(r"\b(store|service_tier|image_generation|thinking)\b")
_EFFORT_FIELDS = (("output_config", "effort"), ("reasoning", "effort"), ("reasoning_effort",))
# Without these the answer would be to a different request.
_ESSENTIAL = frozenset(
    {"model", "messages", "input", "system", "instructions", "stream", "tools", "max_tokens"}
    | {"previous_response_id", "conversation", "content", "text", "role", "type", "name", "id"}
)
_MAX_REMEMBERED = 64


class _Field(Struct, frozen=True):
    keys: tuple[str, ...]
    """The way to it, without array indexes."""
    value: bytes | None = None
    """Set if only this value was refused."""
    tool_type: str | None = None
    """Set if a kind of tool was refused."""


class Refusals:
    def __init__(self) -> None:
        self._betas: dict[str, set[bytes]] = defaultdict(set)
        # By model, operation and betas: a field is often refused only when its beta is missing.
        self._fields: dict[tuple[str, str, bytes | None], set[_Field]] = {}

    def leave_out(self, call: Call, headers: dict[bytes, bytes]) -> None:
        """Remove from a call, and from the headers that go with it, all that was refused before."""
        if (refused := self._betas.get(call.to.model.wire_id)) and BETA in headers:
            betas = tokens(headers.pop(BETA))
            for beta in betas:
                if beta in refused:
                    call.losses.note(f"anthropic-beta.{beta.decode('latin-1')}")
            if kept := [beta for beta in betas if beta not in refused]:
                headers[BETA] = b",".join(kept)
        if fields := self._fields.get(_scope(call, headers)):
            _drop(call, list(fields))

    def mend(self, call: Call, headers: dict[bytes, bytes], error: StatusError) -> bool:
        """True if the call, once `leave_out` has seen it again, is worth another try."""
        profile, text = call.to.profile, error.message
        if error.status_code in (400, 401) and _STALE_REASONING.search(text):
            ours_to_mend = call.translated or (profile.rotates_ids and _STALE_IDS in text)
            return ours_to_mend and _forget_reasoning(call)
        if error.status_code != 400 or not profile.learns_refusals:
            return False
        if betas := _refused_betas(text, tokens(headers.get(BETA, b""))):
            self._betas[call.to.model.wire_id].update(betas)
            return True
        fields = _refused_fields(error, load_object(call.body) or {})
        if not _drop(call, fields):
            return False
        if len(self._fields) >= _MAX_REMEMBERED:
            del self._fields[next(iter(self._fields))]
        self._fields.setdefault(_scope(call, headers), set()).update(fields)
        return True


def _scope(call: Call, headers: dict[bytes, bytes]) -> tuple[str, str, bytes | None]:
    return call.to.model.wire_id, call.path, headers.get(BETA)


def _forget_reasoning(call: Call) -> bool:
    document = load_object(call.body) or {}
    if not CODECS[call.to.protocol].forget_reasoning(document):
        return False
    call.body = dumps(document)
    call.losses.note("earlier_reasoning")
    return True


def _refused_betas(text: str, sent: list[bytes]) -> list[bytes]:
    if named := _NAMED_BETAS.search(text):
        return [beta for beta in sent if beta in tokens(named[1].rstrip(". ").encode())]
    if "invalid beta flag" in text:
        return [beta for beta in sent if not beta.startswith(_SAFE_BETAS)]
    return []


def _refused_fields(error: StatusError, document: Json) -> list[_Field]:
    paths = _EXTRA_INPUT.findall(error.message)
    by_value = False
    if error.code == "invalid_reasoning_effort":
        return [_Field(keys, _value(document, keys)) for keys in _EFFORT_FIELDS]
    if not paths and _UNSUPPORTED.search(f"{error.code} {error.message}"):
        named = _NAMED_IN_PROSE.findall(error.message)
        if "image_generation" in named:
            return [_Field(("tools",), tool_type="image_generation")]
        if "thinking" in named and not error.param:  # Ollama, of a model that cannot think.
            return [_Field(("thinking",)), *map(_Field, _EFFORT_FIELDS)]
        paths, by_value = [error.param] if error.param else named, True
    fields = []
    for path in paths:
        keys = tuple(key for key in re.findall(r"\w+", path) if not key.isdigit())
        if "cache_control" in keys[:-1]:  # Named once, but refused wherever it stands.
            places = (("system",), ("tools",), ("messages", "content"), ())
            fields += [_Field((*place, "cache_control", keys[-1])) for place in places]
        elif keys and keys[-1] not in _ESSENTIAL:
            fields.append(_Field(keys, _value(document, keys) if by_value else None))
    return fields


def _value(document: Json, keys: tuple[str, ...]) -> bytes | None:
    return next((dumps(holder[keys[-1]]) for holder, _ in _holders(document, keys, "")), None)


def _drop(call: Call, fields: list[_Field]) -> bool:
    document = load_object(call.body) or {}
    dropped = []
    for field in fields:
        name = field.keys[-1]
        for holder, path in list(_holders(document, field.keys, "")):
            if field.tool_type:
                tools = objects(holder[name])
                refused = [i for i, tool in enumerate(tools) if tool.get("type") == field.tool_type]
                holder[name] = [tool for i, tool in enumerate(tools) if i not in refused]
                dropped += [f"{path}[{index}]" for index in refused]
            elif field.value in (None, dumps(holder[name])):
                del holder[name]
                dropped.append(path)
    for path in dropped:
        call.losses.note("effort" if call.translated and path.endswith("effort") else path)
    if dropped:
        call.body = dumps(document)
    return bool(dropped)


def _holders(node: Any, keys: tuple[str, ...], path: str) -> Iterator[tuple[Json, str]]:
    """Each object that has the field, with the field's path."""
    if isinstance(node, list):
        for index, item in enumerate(objects(node)):
            yield from _holders(item, keys, f"{path}[{index}]")
    elif isinstance(node, dict):
        key, here = keys[0], f"{path}.{keys[0]}".removeprefix(".")
        if len(keys) == 1:
            if key in node:
                yield node, here
        elif isinstance(node.get(key), dict | list):
            yield from _holders(node[key], keys[1:], here)
        elif path and key == node.get("type", "custom"):  # Validators name the union member too.
            yield from _holders(node, keys[1:], path)
