"""One grammar for times and one for sizes, which reads whatever Mantou prints."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from mantou.admin import formats
from mantou.config import options, units

MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000
NINE = 1_740_819_600_000  # 2025-03-01 09:00 UTC
# Every order of magnitude, and round values as often as odd ones.
AMOUNTS = st.builds(
    lambda digits, unit: digits * unit,
    st.integers(0, 5_000) | st.integers(0, 10**7),
    st.sampled_from([1, 1_000, MINUTE, HOUR, DAY, 2**10, 2**20, 2**30, 2**40]),
).filter(lambda amount: amount < 2**63)


@pytest.mark.parametrize(
    ("text", "length_ms"),
    {
        "0": 0,
        "500ms": 500,
        "500MS": 500,
        "0.1ms": 1,
        "0.125 s": 125,
        "30,000 ms": 30_000,
        " 5m\n": 5 * MINUTE,
        "5\xa0Mins": 5 * MINUTE,
        "1h30m": 90 * MINUTE,
        "1H30M": 90 * MINUTE,
        "1.5h": 90 * MINUTE,
        "1 hour 30 minutes": 90 * MINUTE,
        "2 hours": 2 * HOUR,
        "24H": DAY,
        "1w": 7 * DAY,
        "1w1d1h1m1s1ms": 8 * DAY + HOUR + MINUTE + 1_001,
    }.items(),
)
def test_a_time_means_the_same_in_every_place(text, length_ms):
    assert options.parse("retention", text) == {"retention_ms": length_ms}
    assert options.parse("retention_ms", text) == {"retention_ms": length_ms}
    if length_ms:
        assert units.past_ms(text, NINE) == units.past_ms(f"{text} ago", NINE) == NINE - length_ms


@pytest.mark.parametrize(
    ("text", "words"),
    [
        *((text, "minutes or months") for text in ("1M", "6 M", "1M2d", "1d1M")),
        *((text, "a fraction or thousands") for text in ("1.500s", "1,500 h", "1h 1.000m")),
        *(
            (text, "with its unit")
            for text in ("", "7", "h", "-1h", "1h30", "1m1m", "1m1h", "1,5h", "1 month", "1y", "٣h")
        ),
    ],
)
def test_an_unclear_time_is_refused_with_the_reason(text, words):
    with pytest.raises(ValueError, match=words):
        units.duration_ms(text)


def test_a_bare_number_is_milliseconds_only_where_the_name_says_so():
    assert options.parse("retention_ms", " 1500 ") == {"retention_ms": 1_500}
    with pytest.raises(ValueError, match="not negative"):
        options.parse("retention_ms", "-1")
    for text in ("0", "90"):  # as an age, 0 would skip a whole backlog
        with pytest.raises(ValueError, match="an age such as"):
            units.past_ms(text, NINE)


@pytest.mark.parametrize(
    "text",
    [
        "2025-03-01T09:00",
        "2025-03-01 09:00:00 UTC",
        " 2025-03-01t09:00z ",
        "2025-03-01 18:00:00.000+09:00",
        "20250301T0900",
        "2025W096T09",
    ],
)
def test_a_moment_is_in_utc_unless_it_names_a_zone(text):
    assert units.past_ms(text, NINE + DAY) == NINE


@pytest.mark.parametrize(
    ("text", "size"),
    {
        "65536": 65_536,
        "65,536 bytes": 65_536,
        "1 byte": 1,
        "64k": 65_536,
        "1M": 2**20,
        "1.5 gb": 3 * 2**29,
        "10Gi": 10 * 2**30,
        "1 TiB": 2**40,
    }.items(),
)
def test_sizes_count_in_powers_of_1024(text, size):
    assert units.size(text) == size


@pytest.mark.parametrize("text", ["", "1.5", "1.024 gb", "1,024 gb", "1,5 gb", "-1k", "1i", "1 pb"])
def test_an_unclear_size_is_refused(text):
    with pytest.raises(ValueError, match="a size"):
        units.size(text)


@given(AMOUNTS)
@example(1_500 * DAY)
def test_every_printed_time_is_read_back(length_ms):
    assert units.duration_ms(units.show_duration(length_ms)) == length_ms
    assert units.duration_ms(f"{length_ms:,} ms") == length_ms
    shown = formats.span(length_ms)  # which leaves out the lesser units
    read_ms = units.duration_ms(shown)
    assert 0 <= length_ms - read_ms < max(1_000, length_ms / 4)
    assert formats.span(read_ms) == shown


@given(AMOUNTS)
@example(1_500 * 2**40)
def test_every_printed_size_is_read_back(size):
    assert units.size(units.show_size(size)) == size
    assert units.size(f"{size:,} bytes") == size
    assert units.size(formats.size(size)) == pytest.approx(size, rel=0.05)


@given(st.integers(0, 2**47))
def test_every_printed_moment_is_read_back(time_ms):
    assert units.past_ms(formats.moment(time_ms), 0) == time_ms // 1000 * 1000
