from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slotwise.model.units import GB
from slotwise.replay.logs import cells


@given(st.integers(0, 10**15), st.sampled_from(["", ",", ".", " ", "'", "\u00a0"]))
def test_bytes_may_be_grouped_in_thousands(size, mark):
    assert cells.size(f"{size:,}".replace(",", mark)) == size


@pytest.mark.parametrize("text", ["1.5 GB", "1,5 GB", "1536M", "1610612736.0", "1.610.612.736,0"])
def test_sizes_are_read_in_any_spelling(text):
    assert cells.size(text) == 1.5 * GB


@given(
    st.integers(10**9, 4 * 10**9),
    st.sampled_from(
        ["%Y-%m-%dT%H:%M:%SZ", "%Y/%m/%d %H:%M:%S", "%d.%m.%Y %H:%M:%S", "%b %d, %Y %I:%M:%S %p"]
    ),
)
def test_instants_are_read_in_any_spelling_that_has_one_meaning(second, spelling):
    written = datetime.fromtimestamp(second, UTC).strftime(spelling)
    assert cells.instant(written) == cells.instant(str(second)) == cells.instant(f"{second}000") == second


@pytest.mark.parametrize(
    ("text", "message"),
    [("04/03/2021 10:00:00", "day or the month first"), ("1.7E+12", "rounded by a spreadsheet")],
)
def test_an_instant_that_could_be_misread_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        cells.instant(text)


@pytest.mark.parametrize(("read", "text"), [(cells.size, "1,024 MB"), (cells.duration, "12,500s")])
def test_a_comma_before_a_unit_that_could_be_misread_is_refused(read, text):
    with pytest.raises(ValueError, match="thousands or decimals"):
        read(text)
