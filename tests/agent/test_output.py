import errno
import io
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from slotwise.agent.outbox import FOLLOWED_RATE, LONGEST_SILENCE, Outbox
from slotwise.agent.output import Capture
from slotwise.model.units import MB


@given(st.integers(0, 21), st.lists(st.tuples(st.binary(max_size=30), st.integers(0, 8))))
def test_the_head_and_the_tail_come_out_in_order_and_no_more_is_ever_held(limit, steps):
    file = io.BytesIO()
    capture, pieces = Capture(limit, lambda: file), []
    for data, most in steps:
        capture.write(data)
        assert len(file.getvalue()) <= limit
        pieces += capture.take(most)
    capture.end()
    while capture.unsent:
        pieces += capture.take(3)
    whole = list(enumerate(b"".join(data for data, _ in steps)))
    taken = [pair for offset, data in pieces for pair in enumerate(data, offset)]
    assert taken == sorted(set(taken) & set(whole))
    del whole[limit // 2 : max(0, len(whole) - (limit - limit // 2))]
    assert set(whole) <= set(taken)
    assert file.closed


def test_a_full_disk_cuts_the_stream_and_fails_nothing():
    class Full(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    capture = Capture(100, Full)
    capture.write(b"one")
    capture.write(b"two")
    assert capture.take(100) == [(6, b"")]
    capture.write(b"three")
    capture.end()
    assert (capture.take(100), capture.unsent, capture.take(100)) == ([(11, b"")], 0, [])


def test_a_flood_is_followed_past_its_head_without_flooding_the_store():
    outbox, sent = Outbox(io.BytesIO), {}
    outbox.limit = MB
    for step in range(600):
        now = step / 10
        outbox.add_output(1, 1, bytes(MB))
        if outbox.output_due() <= now:
            sent[now] = sum(len(piece.data) for piece in outbox.load(step, now).output)
            outbox.forget(step)
    assert max(later - earlier for earlier, later in pairwise([*sent, 60])) <= LONGEST_SILENCE + 0.1
    assert min(sent.values()) > 0
    assert sum(sent.values()) <= MB + 60 * FOLLOWED_RATE
