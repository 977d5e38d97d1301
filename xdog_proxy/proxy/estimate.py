"""A deterministic token estimate that needs no tokenizer.

Each character has a class, and costs a fraction of a token that depends on its class and on the
class before it. Long text is judged by samples spread over it, so the work is bounded. The
request is raw client JSON: whatever has an unexpected shape is counted as plain data.
"""

import string
from bisect import bisect_left, bisect_right
from itertools import accumulate
from typing import Any

from xdog_proxy.codecs.anthropic.read_request import BILLING_LINE
from xdog_proxy.proxy.estimate_media import image_tokens, pdf_tokens

# A character beyond ASCII is classed by the first byte of its UTF-8 form.
_CLASS_MEMBERS = (
    b"aeiou",
    b"bcdfghlmnprsty",
    b"jkqvwxz",
    string.ascii_uppercase.encode(),
    string.digits.encode(),
    b" \t",
    b"\r\n",
    string.punctuation.encode(),
    bytes([*range(0xC2, 0xCE), 0xE1]),
    bytes(range(0xCE, 0xE1)),
    b"\xe3",
    bytes(range(0xE4, 0xEA)),
    bytes(range(0xEA, 0xEE)),
    bytes(range(256)),
)
# Hundredths of a token for a character of the column's class after one of the row's class.
# Columns are in the order of the rows. Fitted to o200k_base: see man/token-counts.md.
# fmt: off
_PAIR_COSTS = (
    ( 14,   6,   1,  88, 102,  79, 128,  68, 117, 100, 104,  98,  95,  97),  # vowel
    ( 10,   6,  54,  49, 102,  58,  89,  42,  20,  99, 119,  91,  93,  67),  # common consonant
    ( 44,  40,  52, 113, 107, 153, 108, 132,  37, 100, 101, 100, 100,  99),  # rare consonant
    (  3,  13, 102,   6, 190,  69, 109, 113,  73, 100, 107,  92,  98, 101),  # capital
    (108, 118, 112, 167,  16, 151,  70,  91, 101, 101,  99, 102, 101,  98),  # digit
    ( 14,   1,  50,  21, 126,   4,   8,  60,   1,   1,  17, 117,  35,  20),  # space
    ( 99, 105,  99, 133,  76, 125,  29,  50, 105, 101,  90, 107,  96, 110),  # line break
    ( 48,  81,  73,  90, 110,  55,   1,  15,  86, 115, 107, 106, 109,  72),  # punctuation
    (  1,  54,  77,  96, 100,  52,  71, 114,  11, 100, 100,  99, 100, 100),  # accented Latin
    (100, 100, 100, 102, 100,  64, 120,  89,  99,  27, 100, 100, 100, 101),  # other alphabet
    (104, 106, 100, 104, 100,  89,  27, 129,  99, 100,  52, 118, 100,  85),  # kana
    (101,  93, 100,  91, 102, 135, 150,  83, 100, 100, 104,  68, 100,  78),  # Han
    (100, 100, 100, 102, 100,  81, 135, 104, 100, 100, 100, 100,  49, 100),  # Hangul
    ( 59,  74,  99,  99, 102, 104,   1,  66,  56,  61,  69,  44, 100,  94),  # anything else
)
# fmt: on
_CLASS_OF_BYTE = bytes(
    next(index for index, members in enumerate(_CLASS_MEMBERS) if byte in members)
    for byte in range(256)
)
_COST_OF_PAIR = b"".join(bytes(row).ljust(16, b"\0") for row in _PAIR_COSTS).ljust(256, b"\0")
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))

_SAMPLES = 64
_SAMPLE_LENGTH = 80
# Offsets drawn from the golden ratio cannot fall in step with text that repeats.
_SAMPLE_POSITIONS = tuple((n + n * 0.6180339887 % 1) / _SAMPLES for n in range(_SAMPLES))

# What surrounds the text: role markers, call wrappers, and JSON's quotes, colons and commas.
MESSAGE_TOKENS = 4
TOOL_TOKENS = 8
_JSON_MEMBER_TOKENS = 3
_JSON_ITEM_TOKENS = 1

_UNSEEN_FIELDS = frozenset(
    {"type", "cache_control", "signature", "encrypted_content", "encrypted_index", "tool_use_id"}
)


def estimate_text(text: str) -> int:
    """The tokens in a text."""
    return _text_tokens([text])


def estimate_request(document: dict[str, Any]) -> int:
    """The input tokens of a Messages request, at least 1."""
    blocks = _system_blocks(document.get("system"))
    values: list[Any] = []
    tokens = 0
    for message in _as_list(document.get("messages")):
        tokens += MESSAGE_TOKENS
        content = message.get("content") if type(message) is dict else message
        if type(content) is list:
            blocks += content
        else:
            values.append(content)
    for tool in _as_list(document.get("tools")):
        tokens += TOOL_TOKENS
        if type(tool) is dict:
            values += tool.get("name"), tool.get("description"), tool.get("input_schema")
            values.append(tool.get("input_examples"))
    if type(output_config := document.get("output_config")) is dict:
        values.append(output_config.get("format"))
    tokens += _open_blocks(blocks, values)
    return max(1, tokens + value_tokens(values))


def _as_list(value: Any) -> list[Any]:
    if type(value) is list:
        return value
    return [] if value is None else [value]


def _system_blocks(system: Any) -> list[Any]:
    """The system blocks without Claude Code's billing line, which no model is shown."""
    blocks = []
    for block in _as_list(system):
        text = block.get("text") if type(block) is dict else block
        if type(text) is str and text.startswith(BILLING_LINE):
            block = text.partition("\n")[2]
        blocks.append(block)
    return blocks


def _open_blocks(blocks: list[Any], values: list[Any]) -> int:
    """Add what a model reads in the blocks to `values`; return the tokens of media and framing."""
    tokens = 0
    for block in blocks:  # Nested blocks join the end of the list, so depth costs no stack.
        if type(block) is not dict:
            values.append(block)
            continue
        match block.get("type"):
            case "text":
                values.append(block.get("text"))
            case "tool_use":
                tokens += TOOL_TOKENS
                values += block.get("name"), block.get("input")
            case "tool_result":
                tokens += MESSAGE_TOKENS
                blocks += _as_list(block.get("content"))
            case "image":
                tokens += image_tokens(_inline_data(block.get("source")))
            case "document":
                values += block.get("title"), block.get("context")
                match block.get("source"):
                    case {"type": "text", "data": content} | {"content": content}:
                        blocks += _as_list(content)
                    case source:
                        tokens += pdf_tokens(_inline_data(source))
            case "redacted_thinking":
                pass
            case _:
                for name, value in block.items():
                    if name == "content":
                        blocks += _as_list(value)
                    elif name not in _UNSEEN_FIELDS:
                        values.append(value)
    return tokens


def _inline_data(source: Any) -> str:
    data = source.get("data") if type(source) is dict else None
    return data if type(data) is str else ""


def value_tokens(values: list[Any]) -> int:
    """The tokens in texts and JSON values. The list is used up."""
    texts: list[str] = []
    members = items = 0
    for value in values:  # Grows while it is read, like the blocks.
        kind = type(value)
        if kind is str:
            texts.append(value)
        elif kind is dict:
            members += len(value)
            texts += value
            values += value.values()
        elif kind is list:
            items += len(value)
            values += value
        elif value is not None:
            items += 1
    return members * _JSON_MEMBER_TOKENS + items * _JSON_ITEM_TOKENS + _text_tokens(texts)


def _text_tokens(texts: list[str]) -> int:
    starts = [0, *accumulate(map(len, texts))]
    length = starts[-1]
    if not length:
        return 0
    if length <= _SAMPLES * _SAMPLE_LENGTH:
        return max(1, round(sum(_character_costs("\n" + "".join(texts))) / 100))
    # Each sample has one more character in front, which only gives the first its context.
    span = _SAMPLE_LENGTH + 1
    samples = []
    for position in _SAMPLE_POSITIONS:
        start = int(position * (length - span))
        first = bisect_right(starts, start) - 1
        offset = start - starts[first]
        sample = texts[first][offset : offset + span]
        if len(sample) < span:
            last = bisect_left(starts, start + span) - 1
            sample += "".join(texts[first + 1 : last]) + texts[last][: start + span - starts[last]]
        samples.append(sample)
    costs = _character_costs("".join(samples))
    cost = sum(costs) - sum(costs[_SAMPLE_LENGTH::span])
    return round(cost * length / (_SAMPLES * _SAMPLE_LENGTH * 100))


def _character_costs(text: str) -> bytes:
    """The cost of each character after the first."""
    classes = text.encode("utf-8", "surrogatepass").translate(_CLASS_OF_BYTE, _CONTINUATION_BYTES)
    # One shift of a big integer puts every class in the same byte as the class before it.
    number = int.from_bytes(classes, "big")
    return (number >> 4 | number).to_bytes(len(classes), "big")[1:].translate(_COST_OF_PAIR)
