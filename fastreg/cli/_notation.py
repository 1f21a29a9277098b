"""How people write numbers: decimal marks, groups of digits, currency and percent."""

import re

import polars as pl

from fastreg.cli._dates import DATE

_CURRENCY = r"[$€£¥₹]"
# A dash without a currency sign is as often a missing value.
_ACCOUNTING_ZERO = rf"^({_CURRENCY}\s*[-–—]|[-–—]\s*{_CURRENCY})$"
_ACCOUNTING_NEGATIVE = rf"^({_CURRENCY})?\s*\(\s*(.*?)\s*\)\s*({_CURRENCY}|%)?$"
OTHER_MARK = {".": ",", ",": "."}
# A point or a comma before exactly three digits may group thousands.
AMBIGUOUS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_PLAIN_POINT = r"^-?[0-9]+\.([0-9]{1,2}|[0-9]{4,}([eE][+-]?[0-9]+)?)$"


def _number_pattern(mark: str) -> str:
    point, group = re.escape(mark), f"[{OTHER_MARK[mark]} '’]"
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+"
    return rf"^[+-]?(({whole})({point}[0-9]*)?|{point}[0-9]+)([eE][+-]?[0-9]+)?$"


def bare_numbers(text: pl.Series) -> pl.Series:
    """Remove what a spreadsheet's number formats add: currency, percent and accountants' signs."""
    return (
        # Normalising would make a digit of a footnote's mark or a power, as in 12¹ or 10³.
        text.str.replace_all(r"\p{No}", "^")
        .str.normalize("NFKC")
        .str.replace("−", "-", literal=True)
        .str.replace(_ACCOUNTING_ZERO, "0")
        .str.replace(_ACCOUNTING_NEGATIVE, "-$1$2$3")
        .str.replace(rf"^([+-]?)\s*{_CURRENCY}\s*|\s*({_CURRENCY}|%)$", "$1")
    )


def in_percent(text: pl.Series) -> pl.Series:
    return text.str.contains("[%％﹪]").fill_null(False)


def parse_numbers(text: pl.Series, mark: str) -> pl.Series:
    """Return numbers with that decimal mark, and null for the cells that are not."""
    bare = bare_numbers(text)
    digits = bare.str.replace_all(f"[{OTHER_MARK[mark]} '’]", "").str.replace(",", ".")
    values = digits.cast(pl.Float64, strict=False)
    values = (values / 100).zip_with(in_percent(text), values)
    return values.set(~bare.str.contains(_number_pattern(mark)).fill_null(False), None)


def mark_votes(text: pl.Series) -> dict[str, float]:
    """Count the cells that are a number under one decimal mark only."""
    plain = text.str.contains(_PLAIN_POINT)
    votes = {".": float(plain.sum()), ",": 0.0}
    if len(others := text.filter(~plain)):
        bare = bare_numbers(others)
        point, comma = (bare.str.contains(_number_pattern(mark)) for mark in ".,")
        votes["."] += float((point & ~comma).sum())
        votes[","] += float((comma & ~point).sum())
    return {mark: count for mark, count in votes.items() if count}


def _half_of(text: pl.Series, pattern: str) -> bool:
    """Tell whether half of the cells match, or half of the distinct ones."""
    cells = text.drop_nulls()
    return len(cells) > 0 and any(
        2 * bare_numbers(part).str.contains(pattern).sum() >= len(part)
        for part in (cells, cells.unique())
    )


def looks_numeric(text: pl.Series) -> bool:
    return _half_of(text, f"{_number_pattern('.')}|{_number_pattern(',')}")


def looks_like_dates(text: pl.Series) -> bool:
    return _half_of(text, DATE)
