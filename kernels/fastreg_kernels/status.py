"""How a fit ended."""

from enum import IntEnum


class Status(IntEnum):
    """The outcome of one fit."""

    OK = 0
    RANK_DEFICIENT = 1
    """The data does not identify every slope; the answer is the one of smallest norm."""
    TOO_FEW_ROWS = 2
    NON_FINITE = 3
    NOT_CONVERGED = 4
