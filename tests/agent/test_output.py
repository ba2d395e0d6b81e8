import errno
import io

from hypothesis import given
from hypothesis import strategies as st

from slotwise.agent.output import Capture


@given(st.integers(0, 21), st.lists(st.tuples(st.binary(max_size=30), st.integers(0, 8))))
def test_exactly_the_head_and_the_tail_come_out_and_no_more_is_ever_held(limit, steps):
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
    del whole[limit // 2 : max(0, len(whole) - (limit - limit // 2))]
    assert [pair for offset, data in pieces for pair in enumerate(data, offset)] == whole
    assert file.closed


def test_a_full_disk_cuts_the_stream_and_fails_nothing():
    class Full(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    capture = Capture(100, Full)
    capture.write(b"one")
    capture.write(b"two")
    capture.end()
    assert (capture.unsent, capture.take(100)) == (0, [])
