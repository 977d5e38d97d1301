"""What well-known model families refuse, for services whose catalogs do not say."""

import re
from typing import Any

from msgspec.structs import replace

from xdog_proxy.model.profile import Model

_V = "[.-]"  # Services spell a version 4.6 or 4-6.
_CLAUDE = "claude-(?:[a-z]+-)?"
_NOT_A_DATE = r"(?!\d)"
_LOW_TO_HIGH = ("low", "medium", "high")

# Every matching row applies, and an earlier row wins.
_FAMILIES: list[tuple[str, dict[str, Any]]] = [
    (
        rf"claude-(?:(?:opus|sonnet)-5{_V}[5-9]|fable-5{_V}[1-9]){_NOT_A_DATE}",
        {"forced_tools": False, "always_thinks": True},
    ),
    (
        rf"claude-(?:opus|sonnet|haiku|fable)-(?:4{_V}[7-9]|[5-9]){_NOT_A_DATE}",
        {
            "thinking": ("adaptive",),
            "efforts": (*_LOW_TO_HIGH, "xhigh", "max"),
            "sampling": False,
            "prefill": False,
        },
    ),
    (
        rf"{_CLAUDE}4{_V}6{_NOT_A_DATE}",
        {"thinking": ("adaptive", "budget"), "efforts": (*_LOW_TO_HIGH, "max"), "prefill": False},
    ),
    (rf"{_CLAUDE}(?:4|3{_V}7){_NOT_A_DATE}", {"thinking": ("budget",), "efforts": ()}),
    (rf"{_CLAUDE}3{_NOT_A_DATE}", {"thinking": (), "efforts": ()}),
    (r"gpt-(?:5\.[4-9]|[6-9])", {"chat_reasons_with_tools": False}),
    (r"gpt-(?:5\.[2-9]|[6-9])", {"efforts": ("none", *_LOW_TO_HIGH, "xhigh")}),
    (r"gpt-5\.1", {"efforts": ("none", *_LOW_TO_HIGH)}),
    (r"gpt-[5-9]", {"efforts": ("minimal", *_LOW_TO_HIGH), "sampling": False, "stop": False}),
    (r"o[134](?:-|$)", {"efforts": _LOW_TO_HIGH, "sampling": False, "stop": False}),
    (r"gpt-[5-9]|o[134](?:-|$)", {"limit_field": "max_completion_tokens"}),
    (r"gpt-[34]", {"efforts": ()}),
    (r"gpt-[34]|o[134](?:-|$)", {"verbosity": False}),
]


def with_family_rules(model: Model) -> Model:
    """`model` with its unknowns filled in."""
    name = model.wire_id.rpartition("/")[2].lower()
    for pattern, rules in _FAMILIES:
        if re.match(pattern, name):
            unknown = {key: value for key, value in rules.items() if getattr(model, key) is None}
            model = replace(model, **unknown)
    return model
