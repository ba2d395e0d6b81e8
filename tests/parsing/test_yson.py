import pytest

from slotwise.parsing.yson import parse_yson

TEXTS = [
    "//home/юля/спарк",
    "日本語 😀",
    'a"b\\c\n\t\r',
    "\x001\x018\x7f",
    "é1éaéz",
    "".join(map(chr, range(300))),
]


@pytest.mark.parametrize("layout", ["text", "pretty"])
@pytest.mark.parametrize("text", TEXTS, ids=range(len(TEXTS)))
def test_strings_read_as_ytsaurus_own_library_wrote_them(text, layout):
    yson = pytest.importorskip("yt.yson")
    document = {text: [text]}
    assert parse_yson(yson.dumps(document, yson_format=layout).decode()) == document


@pytest.mark.parametrize("written", [r'"\xD1\x8E\xd0\xbb"', r'"\321\216\320\273"', '"юл"', r'"ю\xD0\273"'])
def test_an_escape_stands_for_a_byte_of_utf8(written):
    assert parse_yson(written) == "юл"


def test_a_string_of_other_bytes_does_not_spoil_the_document():
    assert parse_yson(r'{id="\xFF";proxy=yt}') == {"id": "\ufffd", "proxy": "yt"}
