import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.fuzzing import fuzz
from xdog_proxy.wire.bodies import LARGE_BODY, dump_body, load_body
from xdog_proxy.wire.json import JsonError, dumps, loads, members, splice

AWKWARD = ["model", '"model":', "\\", '\\"', "\\ud800", "\ud800", "\udfff ", "🦊", "},{", "\x00"]
texts = st.text(max_size=5) | st.sampled_from(AWKWARD)
numbers = st.integers(-(10**30), 10**30) | st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(
    st.none() | st.booleans() | numbers | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)
spaces = st.sampled_from([b"", b"", b" ", b"\r\n\t"])
DEEP = b"[" * 100_000 + b"]" * 100_000


@st.composite
def spelt(draw, pairs):
    """An object with these members, in any spacing and escaping."""

    def spell(value):
        text = json.dumps(value, ensure_ascii=draw(st.booleans()))
        return draw(spaces) + text.encode(errors="backslashreplace") + draw(spaces)

    inside = b",".join(spell(key) + b":" + spell(value) for key, value in pairs)
    return draw(spaces) + b"{" + inside + b"}" + draw(spaces)


@pytest.mark.parametrize(
    "document",
    [
        b"",
        b"[]",
        b"7",
        b'{"a":1',
        b'{"a":1,}',
        b'{"a":01}',
        b'{"a":NaN}',
        b'{"a":"\\x"}',
        b'{"a":"\\ud80"}',
        b'{"a":"\n"}',
        b'{"a":1}{}',
        b'{"\xff":1}',
        b'{"a":%s}' % DEEP,
        b'{"a":"\\ud800","b":%s}' % DEEP,
        b'{"a":12,"a":1}',
        rb'{"\ud83e\udd8a":1,"%s":1,"half":"\ud800"}' % "🦊".encode(),
        b'{"a":1,"b":1,"\\u0061":1}',
    ],
    ids=lambda document: repr(document[:30]),
)
def test_only_an_object_with_distinct_keys_has_members(document):
    with pytest.raises(JsonError):
        members(document)


@pytest.mark.parametrize(
    "document", [b"", b"NaN", b"[1e999]", b'"\xff"', b"9" * 5000, DEEP], ids=lambda d: repr(d[:9])
)
def test_loading_fails_in_one_way(document):
    with pytest.raises(JsonError):
        loads(document)


@fuzz
@given(values)
def test_a_value_survives_a_round_trip(value):
    assert json.loads(dumps(value)) == value
    assert loads(json.dumps(value).encode()) == value


@fuzz
@given(st.data(), st.dictionaries(texts, values, max_size=4), values)
def test_a_splice_changes_one_member_and_no_other_byte(data, others, old):
    pairs = data.draw(st.permutations(list((others | {"model": old}).items())))
    document = data.draw(spelt(pairs))
    start, end = span = members(document)["model"]
    assert json.loads(document[start:end]) == old
    edited = splice(document, span, b'"new"')
    assert edited == document[:start] + b'"new"' + document[end:]
    assert json.loads(edited) == others | {"model": "new"}


@fuzz
@given(st.data(), st.lists(st.tuples(texts, values), min_size=1, max_size=4), values)
def test_a_repeated_key_is_refused_wherever_it_stands(data, pairs, value):
    again = data.draw(st.sampled_from([pairs[0], (pairs[0][0], value)]))
    with pytest.raises(JsonError, match="twice"):
        members(data.draw(spelt(data.draw(st.permutations([*pairs, again])))))


@fuzz
@given(st.data(), st.dictionaries(texts, values, max_size=3))
def test_a_damaged_document_is_judged_as_the_standard_library_judges_it(data, value):
    document = data.draw(spelt(list(value.items())))
    at = data.draw(st.integers(0, len(document)))
    damage = data.draw(st.sampled_from([b"", *(bytes([c]) for c in b'"\\{}[],:0e-.u\f')]))
    damaged = document[:at] + damage + document[at + data.draw(st.integers(0, 2)) :]
    document = damaged.decode(errors="replace").encode()
    try:
        pairs = json.loads(document.decode(), object_pairs_hook=tuple)
        is_sound = isinstance(pairs, tuple) and len(dict(pairs)) == len(pairs)
    except ValueError:
        is_sound = False
    if is_sound:
        found = [document[start:end] for start, end in members(document).values()]
        assert [json.loads(text, object_pairs_hook=tuple) for text in found] == [
            v for _, v in pairs
        ]
    else:
        with pytest.raises(JsonError):
            members(document)


@fuzz
@given(st.dictionaries(texts, values | st.lists(values).map(lambda items: items * 20), max_size=3))
def test_pauses_change_no_body(document):
    data = dump_body(document)
    assert data == dumps(document)
    assert load_body(data + b" " * LARGE_BODY) == loads(data)


@pytest.mark.parametrize("text", ["plain", "\ud800"])
def test_a_long_history_is_read_and_written_with_pauses(text):
    """Only a call of a Python function lets the GIL pass to another thread."""
    document = {"messages": [{"content": text + "x" * 1100}] * 1000}
    for work, argument in ((load_body, dumps(document)), (dump_body, document)):
        events = []
        sys.setprofile(lambda frame, event, _, events=events: events.append(event))
        try:
            work(argument)
        finally:
            sys.setprofile(None)
        assert events.count("call") > 30
