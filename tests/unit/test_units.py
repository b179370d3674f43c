import pytest

from gateway.util.units import format_duration, format_size, parse_duration, parse_size


@pytest.mark.parametrize(
    ("megabytes", "spellings"),
    [
        (4096, ["4096", "4G", "4g", "4GB", "4gb", "4Gi", "4GiB", " 4 GIB "]),
        (512, ["512M", "512 MiB", "0.5G", ".5g"]),
        (1048576, ["1T"]),
        (1, ["1K", "1024k", "0.1"]),
        (2, ["1025K"]),
    ],
)
def test_sizes(megabytes, spellings):
    assert {parse_size(text) for text in spellings} == {megabytes}


@pytest.mark.parametrize("text", ["", "G", "-1G", "4X", "4B", "1,5G", "1e3", "inf", "4G4", "9" * 5000])
def test_not_a_size(text):
    with pytest.raises(ValueError, match="is not a size"):
        parse_size(text)


@pytest.mark.parametrize("text", ["0", "0G", "9999P"])
def test_size_out_of_range(text):
    with pytest.raises(ValueError, match="is out of range"):
        parse_size(text)


@pytest.mark.parametrize(
    ("seconds", "spellings"),
    [
        (5400, ["90m", "90M", "1h30m", "1H 30M", "1.5h", "90 minutes", "5400s", "1:30:00"]),
        (172800, ["2-00:00:00", "48:00:00", "2d", "2 days"]),
        (604800, ["1w"]),
        (1, ["0.2s"]),
        (0, ["0", "0s"]),
    ],
)
def test_durations(seconds, spellings):
    assert {parse_duration(text) for text in spellings} == {seconds}


def test_bare_number_is_seconds_on_request():
    assert parse_duration("90", bare_seconds=True) == 90


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("90", '"90" needs a unit. Write 90s, 90m or 90h.'),
        ("1:30", '"1:30" is ambiguous. Write 1h30m or 1m30s.'),
        ("4000d", "is more than ten years"),
        *((text, "is not a duration") for text in ["", "-1h", "1h30", "1,5h", "2 months", "1:75:00"]),
    ],
)
def test_bad_durations(text, message):
    with pytest.raises(ValueError, match=message):
        parse_duration(text)


@pytest.mark.parametrize(("megabytes", "text"), [(512, "512M"), (1024, "1G"), (1536, "1.5G"), (2097152, "2T")])
def test_format_size(megabytes, text):
    assert format_size(megabytes) == text


@pytest.mark.parametrize(("seconds", "text"), [(-5, "0s"), (59, "59s"), (3600, "1h"), (5400, "1h30m"), (90061, "1d1h")])
def test_format_duration(seconds, text):
    assert format_duration(seconds) == text
