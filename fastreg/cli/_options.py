"""What the user asked for, in groups that travel together."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple


class Method(StrEnum):
    ols = "ols"
    ridge = "ridge"
    rls = "rls"
    pls = "pls"
    lad = "lad"


class CovType(StrEnum):
    classical = "classical"
    HC0 = "HC0"
    HC1 = "HC1"
    HC2 = "HC2"
    HC3 = "HC3"
    HAC = "HAC"


class Reading(NamedTuple):
    """A file, and how it is written. None means that the file itself has to tell."""

    file: Path
    na: Sequence[str] = ()
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    date_format: str | None = None
    keep_na: Sequence[str] = ()
    """Lists of the columns in which NA and its like are labels."""
    comma_expected: bool = False
    """The model was fitted on decimal commas, so a point may well set off thousands."""


class Roles(NamedTuple):
    """Column names as they were typed; each entry of a list may hold several."""

    target: str
    features: Sequence[str] = ()
    exclude: Sequence[str] = ()
    categorical: Sequence[str] = ()
    weights: str | None = None
    by: str | None = None
    time: str | None = None


class Settings(NamedTuple):
    """The model, and which rows train it."""

    method: Method
    intercept: bool
    alpha: float | None
    components: int | None
    scale: bool
    quantile: float | None
    forgetting: float | None
    test_size: float | None
    seed: int
    cov_type: CovType


class Outputs(NamedTuple):
    """Where the result of a fit goes."""

    table: Path | None
    model: Path | None
    json: bool
    diagnostics: bool | None
