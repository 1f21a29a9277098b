"""Which columns are features, and how they become a matrix of numbers."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import polars as pl

from fastreg.cli._notation import looks_like_dates
from fastreg.cli._table import MAX_COLUMNS
from fastreg.cli._terminal import listed, notice, quoted

# Text with more levels than this is used only when it is named; MAX_LEVELS holds even then.
FEW_LEVELS = 50
MAX_LEVELS = 1_000
_SAMPLED_CELLS = 10_000
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)|^(index|rowid|rownames))$|[a-z](Id|ID)$")
_DATE = re.compile(r"(?i)(^|[\W_])date$")


class Feature(NamedTuple):
    """A column of numbers, or of labels whose first level is the baseline."""

    name: str
    levels: Sequence[str] | None = None


def sample_of(column: pl.Series) -> pl.Series:
    cells = column.drop_nulls()
    return cells.gather_every(len(cells) // _SAMPLED_CELLS + 1)


def reason_by_name(name: str) -> str | None:
    """Say why a column of numbers is no feature by default, or return None if it is one."""
    if _DATE.search(name):
        return "dates or times"
    return "an identifier" if _IDENTIFIER.search(name) else None


def reason_by_values(column: pl.Series) -> str | None:
    """Say why a column is no feature by default, or return None if it is one."""
    if column.count() == 0:
        return "no values"
    if column.dtype.is_numeric():
        return None
    sample = sample_of(column)
    if looks_like_dates(sample):
        return "dates or times"
    # A level that stands for one row or so is a name for that row.
    limit = min(FEW_LEVELS, max(2 * column.count() // 3, 2))
    if all(cells.n_unique() <= limit for cells in (sample, column.drop_nulls())):
        return None
    return (
        "numbers with a unit, which must be removed"
        if _has_unit(sample)
        else "identifiers or free text"
    )


def _has_unit(cells: pl.Series) -> bool:
    units = cells.str.extract(r"^[+-]?[\d.,]+\s*(\D{1,8})$")
    return not units.has_nulls() and units.n_unique() == 1


def sorted_levels(name: str, labels: Iterable[str]) -> list[str]:
    """Sort labels, by value when all are numbers."""
    levels = pl.Series(list(labels), dtype=pl.String).sort()
    values = levels.cast(pl.Float64, strict=False)
    if not values.has_nulls():
        levels = levels.gather(values.arg_sort())
    folded = levels.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
    if alike := levels.filter(folded.is_duplicated()).to_list():
        notice(f"{quoted(name)} has separate levels that look alike: {listed(alike)}")
    return levels.to_list()


def check_levels(name: str, count: int) -> None:
    if count > MAX_LEVELS:
        raise ValueError(
            f"column {quoted(name)} has over {MAX_LEVELS:,} levels, which is the limit. "
            "Leave it out with --exclude, or fit each level apart with --by"
        )


class Design:
    """The features in order. Each level but the baseline is a term named `column=level`."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self.features = features
        self.terms = [
            term
            for name, levels in features
            for term in ([name] if levels is None else [f"{name}={level}" for level in levels[1:]])
        ]
        if not self.terms:
            raise ValueError("no column is left to use as a feature; name some with --features")
        if len(self.terms) > MAX_COLUMNS:
            raise ValueError(
                f"the features make {len(self.terms):,} columns; the limit is {MAX_COLUMNS:,}"
            )
        if repeated := [term for term, n in Counter(self.terms).items() if n > 1]:
            raise ValueError(f"more than one term would be named {listed(repeated)}; rename one")

    def encode(self, columns: Iterable[pl.Series]) -> pl.DataFrame:
        """Return the terms, from one cleaned column a feature. A null stays null in each."""
        terms: list[pl.Series] = []
        for (_, levels), column in zip(self.features, columns, strict=True):
            if levels is None:
                terms.append(column)
            else:
                codes = column.cast(pl.Enum(levels), strict=False).to_physical()
                terms += [(codes == code).cast(pl.UInt8) for code in range(1, len(levels))]
        return pl.DataFrame(dict(zip(self.terms, terms, strict=True)))
