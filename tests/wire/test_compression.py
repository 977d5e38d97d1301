import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.compressors import COMPRESSORS
from tests.support.fuzzing import cut, fuzz
from xdog_proxy.wire.compression import CorruptError, Inflater

PIECE = 64 * 1024
encodings = st.sampled_from(list(COMPRESSORS))
# Sizes at the edge of a piece, of bytes that compress well and of bytes that do not.
contents = st.binary(max_size=30) | st.builds(
    lambda make, size: make(size),
    st.sampled_from([bytes, lambda size: random.Random(size).randbytes(size)]),
    st.sampled_from([PIECE - 1, PIECE, PIECE + 1, 2 * PIECE]),
)


def inflate(encoding, pieces):
    inflater = Inflater(encoding.encode())
    content = b"".join(out for piece in pieces for out in inflater.feed(piece))
    inflater.finish()
    return content


@fuzz
@given(st.data(), encodings, st.lists(contents, min_size=1, max_size=3))
def test_any_cut_of_any_members_gives_the_same_bytes(data, encoding, parts):
    wire = b"".join(map(COMPRESSORS[encoding], parts))
    points = data.draw(st.sets(st.integers(0, len(wire)), max_size=6))
    assert inflate(encoding, cut(wire, points)) == b"".join(parts)


@pytest.mark.parametrize("encoding", COMPRESSORS)
def test_a_body_that_stops_anywhere_short_is_corrupt(encoding):
    wire = COMPRESSORS[encoding](b"Hello, hello, hello")
    for length in range(len(wire)):
        with pytest.raises(CorruptError):
            inflate(encoding, [wire[:length]])


@pytest.mark.parametrize("encoding", COMPRESSORS)
def test_a_bomb_comes_out_in_small_pieces(encoding):
    pieces = Inflater(encoding.encode()).feed(COMPRESSORS[encoding](bytes(200 * PIECE)))
    assert [len(piece) for piece in pieces] == [PIECE] * 200


@fuzz
@given(st.data(), encodings, contents, st.binary(min_size=1, max_size=4))
def test_damage_has_the_same_outcome_however_it_arrives(data, encoding, content, damage):
    def outcome(pieces):
        try:
            return inflate(encoding, pieces)
        except CorruptError:
            return None

    wire = COMPRESSORS[encoding](content)
    at = data.draw(st.integers(0, len(wire)))
    wire = wire[:at] + damage + wire[at + len(damage) :]
    result = outcome([wire])
    assert outcome(cut(wire, [data.draw(st.integers(0, len(wire)))])) == result
    if encoding == "gzip":  # Only gzip always carries a checksum.
        assert result in (None, content)
