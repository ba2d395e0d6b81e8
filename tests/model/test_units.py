import pytest
from hypothesis import given
from hypothesis import strategies as st

from slotwise.model.units import (
    GB,
    MB,
    counted,
    exact_duration,
    exact_size,
    format_duration,
    format_size,
    parse_duration,
    parse_size,
)

NEARLY_UNITS = (
    st.text("0123456789.:- kmgtbihsdKMGB\n٣", max_size=12) | st.text() | st.floats() | st.integers()
)


@pytest.mark.parametrize(
    "text", ["4GB", "4 GB", "4g", "4.GB", "4GiB", "4Gi", " 4 gb ", "4\xa0GB", "4096MB", "4.0G"]
)
def test_every_spelling_of_a_size_is_a_power_of_1024(text):
    assert parse_size(text) == 4 * 1024**3


@pytest.mark.parametrize(
    "text", ["90m", "1h30m", "1h 30min", "1.5.h", "01:30:00", "0-1:30:00", "5400", 5400, 5400.0]
)
def test_every_spelling_of_a_duration_gives_its_seconds(text):
    assert parse_duration(text) == 5400


@pytest.mark.parametrize("value", [512, "512", 1.5])
def test_a_size_without_a_unit_is_refused_as_ambiguous(value):
    with pytest.raises(ValueError, match="ambiguous"):
        parse_size(value)


@pytest.mark.parametrize("value", ["", "1,5GB", "-1GB", "GB", "4 gigs", "1e3GB", "2000PB", True, None])
def test_what_is_not_a_size_is_refused(value):
    with pytest.raises(ValueError, match=r"not a size|check the unit"):
        parse_size(value)


@pytest.mark.parametrize(
    "value", ["", "10:00", "1h30", "-5s", -5, "1,5h", "1y", "99999d", float("nan"), True]
)
def test_what_is_not_a_duration_is_refused(value):
    with pytest.raises(ValueError, match=r"not a duration|check the unit"):
        parse_duration(value)


@given(st.integers(0, 1024**6))
def test_an_exact_size_reads_back_unchanged(size):
    assert parse_size(exact_size(size)) == size


@given(st.floats(0, 3e9) | st.integers(0, 3 * 10**9))
def test_an_exact_duration_reads_back_unchanged(value):
    seconds = parse_duration(value)
    assert parse_duration(exact_duration(seconds)) == seconds


@given(st.integers(1, 1024**5))
def test_a_size_as_shown_reads_back_within_its_rounding(size):
    assert parse_size(format_size(size)) == pytest.approx(size, rel=0.05)


@pytest.mark.parametrize("parse", [parse_size, parse_duration])
@given(value=NEARLY_UNITS)
def test_any_value_gives_an_amount_or_one_short_line(parse, value):
    try:
        assert 0 <= parse(value) <= 1024**6
    except ValueError as error:
        assert str(error).isprintable()
        assert len(str(error)) < 300


def test_amounts_are_written_as_people_would():
    assert [exact_size(n) for n in (3 * GB // 2, 1025 * MB, 1)] == ["1.5GB", "1025MB", "1B"]
    assert [exact_duration(n) for n in (0, 0.25, 108_000)] == ["0s", "0.25s", "1d6h"]
    assert [format_duration(n) for n in (0.44, 59.6, 5401)] == ["0.4s", "1m", "1h30m"]
    assert [counted(n, "task") for n in (1, 1200)] == ["1 task", "1,200 tasks"]
