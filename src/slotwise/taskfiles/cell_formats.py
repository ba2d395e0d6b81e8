"""A workbook's numbers, dates and times as their formats show them in English."""

import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache

Value = float | date | time | timedelta
_Tokens = list[tuple[str, str]]
"""The parts of a format, each a code with no text, or fixed text with no code."""

_TOKEN = re.compile(
    r"""(?isx) "(?P<quoted>[^"]*)" | \\(?P<escaped>.) | \[\$(?P<currency>[^]-]*)[^]]*\]
    | (?P<look> [_*]. | \[(?:black|blue|cyan|green|magenta|red|white|yellow|color\s?\d+)\] )
    | (?P<code> general | am/pm | e[+-] | y+ | m+ | d+ | h+ | s+ | \[[^]]*\] | [a-su-y0\#?.,%@;/] )
    | (?P<other>.)"""
)
_REGIONAL = {
    "mm-dd-yy": "yyyy-mm-dd",
    "m/d/yy h:mm": "yyyy-mm-dd hh:mm",
    "[$-f800]": "yyyy-mm-dd",
    "[$-x-sysdate]": "yyyy-mm-dd",
    "[$-f400]": "hh:mm:ss",
    "[$-x-systime]": "hh:mm:ss",
}
"""These show as each reader's computer is set up, so they are written in the one way that none misreads."""
_names_another_language = re.compile(r"(?i)\[\$-(?!en|[0-9a-f]{1,2}09\]).*(mmm|ddd)").search
_NUMBER = re.compile(
    r"(?P<whole>[0#?,]*?)(?:\.(?P<decimals>[0#?]*))?(?P<thousands>,*)(?:e(?P<sign>[+-])(?P<power>0+))?"
)
_ROUNDING = Context(prec=1000, rounding=ROUND_HALF_UP)  # Room for the largest float with a format's decimals.
_DAY_ZERO = datetime(1899, 12, 31)
_CALENDAR = {"yy": "%y", "yyyy": "%Y", "mmm": "%b", "mmmm": "%B", "ddd": "%a", "dddd": "%A", "am/pm": "%p"}
_ELAPSED = {"[h": timedelta(hours=1), "[m": timedelta(minutes=1), "[s": timedelta(seconds=1)}


def formatted(value: Value, cell_format: str) -> str:
    """Returns the cell's text. Raises ValueError for a format with fractions, conditions or the like."""
    sections = _sections(cell_format)
    if not isinstance(value, int | float):
        return _moment(value, sections[0])
    # A format may have a section each for positive numbers, negative numbers and zero.
    if value < 0 and len(sections) > 1:
        return _number(-value, sections[1])
    text = _number(abs(value), sections[2 if value == 0 and len(sections) > 2 else 0])
    return f"-{text}" if value < 0 and re.search("[1-9]", text) else text


def general(number: float) -> str:
    """Returns the 15 digits that a spreadsheet keeps, which a narrow column would show fewer of."""
    text = f"{number:.15G}"
    return f"{Decimal(text):f}" if 1e-9 <= abs(number) < 1 else text


@lru_cache(maxsize=256)
def _sections(cell_format: str) -> list[_Tokens]:
    for start, neutral in _REGIONAL.items():
        if cell_format.lower() == start or (start[0] == "[" and cell_format.lower().startswith(start)):
            cell_format = neutral
    if _names_another_language(cell_format):
        raise ValueError(cell_format)
    sections: list[_Tokens] = [[]]
    for token in _TOKEN.finditer(cell_format):
        if token["code"] == ";":
            sections.append([])
        elif token["code"]:
            sections[-1].append((token["code"].lower(), ""))
        elif not token["look"]:
            sections[-1].append(("", token[token.lastindex or 0]))
    if any(re.match(r"\[[<=>]", code) for section in sections for code, _ in section):
        raise ValueError(cell_format)
    # A last section with @ is for text.
    return sections[:-1] if len(sections) > 1 and ("@", "") in sections[-1] else sections


def _number(value: float, tokens: _Tokens) -> str:
    codes = "".join(code for code, _ in tokens)
    if codes in ("general", "@", ""):
        return "".join(general(value) if code else text for code, text in tokens)
    if not (layout := _NUMBER.fullmatch(codes.replace("%", ""))):
        raise ValueError(codes)
    whole, decimals = layout["whole"].replace(",", ""), layout["decimals"] or ""
    number = Decimal(f"{value:.15g}").scaleb(2 * codes.count("%") - 3 * len(layout["thousands"]))
    power = 0
    if layout["power"]:
        if whole != "0":
            raise ValueError(codes)
        power = Context(len(decimals) + 1, ROUND_HALF_UP).plus(number).adjusted() if number else 0
    rounded = number.scaleb(-power).quantize(Decimal(1).scaleb(-len(decimals)), context=_ROUNDING)
    before, _, after = f"{rounded:f}".partition(".")
    before = before.lstrip("0").zfill(len(whole.lstrip("#?")))
    after = after.rstrip("0").ljust(len(decimals.rstrip("#?")), "0")
    if "," in layout["whole"]:
        before = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", before)
    # Each place takes a digit, and the first also takes those that are left over.
    places = [""] * (len(whole) - len(before)) + list(before)
    extra = len(places) - len(whole)
    digits = iter(
        [
            *(["".join(places[: extra + 1]), *places[extra + 1 :]] if whole else []),
            *(after[index : index + 1] for index in range(len(decimals))),
            str(abs(power)).zfill(len(layout["power"] or "")),
        ]
    )
    signs = {
        ".": "." if whole else f"{before}.",
        ",": "",
        "%": "%",
        "e+": "E-" if power < 0 else "E+",
        "e-": "E-" if power < 0 else "E",
    }
    return "".join(
        signs[code] if code in signs else next(digits, "") if code else text for code, text in tokens
    )


def _moment(value: date | time | timedelta, tokens: _Tokens) -> str:
    if isinstance(value, timedelta):
        moment = _DAY_ZERO + value
    elif isinstance(value, time):
        moment = datetime.combine(_DAY_ZERO, value)
    else:
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    codes = [code for code, _ in tokens]
    if moment < _DAY_ZERO:
        raise ValueError(value)
    # Seconds are rounded to the decimals that are shown. Larger units are cut off.
    moment += timedelta(seconds=0.5 / 10 ** codes.count("0"))
    decimals = iter(f"{moment.microsecond:06}")
    hour = (moment.hour - 1) % 12 + 1 if "am/pm" in codes else moment.hour
    units = [(index, code.lstrip("[")[0]) for index, code in enumerate(codes) if code.strip("[]").isalpha()]
    if not units:
        raise ValueError(codes)
    parts = []
    for index, (code, text) in enumerate(tokens):
        if code in ("", ".", ",", "/"):
            parts.append(code or text)
        elif code == "0":
            parts.append(next(decimals, "0"))
        elif code in _CALENDAR:
            parts.append(moment.strftime(_CALENDAR[code]))
        elif re.fullmatch(r"\[(h+|m+|s+)\]", code):
            parts.append(str((moment - _DAY_ZERO) // _ELAPSED[code[:2]]).zfill(len(code) - 2))
        elif re.fullmatch("dd?|hh?|mm?|ss?", code):
            # An m means minutes after hours or before seconds, and otherwise the month.
            earlier = [unit for at, unit in units if at < index]
            later = [unit for at, unit in units if at > index]
            m = moment.minute if earlier[-1:] == ["h"] or later[:1] == ["s"] else moment.month
            parts.append(
                str({"d": moment.day, "h": hour, "m": m, "s": moment.second}[code[0]]).zfill(len(code))
            )
        else:
            raise ValueError(code)
    return "".join(parts)
