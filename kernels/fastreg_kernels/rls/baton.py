"""The work of a row, and the part of it that one span of its columns hands to the next.

A baton is the vectors of `TERMS` and `LEFT`, and then the rotations of the columns so far.
"""

from typing import NamedTuple

from fastreg_kernels.jit import inline
from fastreg_kernels.scratch import LINE, Floats
from fastreg_kernels.simd import LANES, address, claim, load, store
from fastreg_kernels.tile import CACHE_LINE

Z, NEW_NOISE, COSINE, SINE, NEW_DIAGONAL, NEW_FADE, TERMS, LEFT, WORK_ROWS = range(9)
"""The rows of `work`, which is (`WORK_ROWS`, space(d)). `TERMS` is a vector of the terms of z·θ
so far, and `LEFT` is what is left of y, and the resistance."""

_HANDED = SINE + 1
# Another core takes as long to give up a baton as so many rows take to learn.
_AHEAD = 3


class Span(NamedTuple):
    """The columns from a multiple of `LANES` up to another, or up to d."""

    first: int
    stop: int
    later: int
    """The address of a later row's baton."""
    pace: int
    """How many bytes of that to fetch with each vector. All at once would stall the core."""


@inline
def whole_row(d: int) -> Span:
    return Span(0, d, 0, 0)


@inline
def baton_length(columns: int) -> int:
    return 2 * LANES + _HANDED * columns


@inline
def paced(first: int, stop: int, batons: Floats) -> Span:
    """Return a span whose rows have those batons, which are whole lines long."""
    vectors = (stop - first + LANES - 1) // LANES
    return Span(first, stop, 0, (batons.shape[1] // LINE + vectors - 1) // vectors * CACHE_LINE)


@inline
def take(span: Span, batons: Floats, i: int, work: Floats) -> Span:
    """Fill `work` from what the earlier spans found in row i, and return that row's span."""
    if span.first:
        store(work, (TERMS, 0), load(batons, (i, 0)))
        store(work, (LEFT, 0), load(batons, (i, LANES)))
    for j in range(0, span.first, LANES):
        for k in range(_HANDED):
            store(work, (k, j), load(batons, (i, baton_length(j) + k * LANES)))
    return Span(span.first, span.stop, address(batons, (i + _AHEAD, 0)), span.pace)


@inline
def hand_on(span: Span, work: Floats, batons: Floats, i: int) -> None:
    store(batons, (i, 0), load(work, (TERMS, 0)))
    store(batons, (i, LANES), load(work, (LEFT, 0)))
    for j in range(span.first, span.stop, LANES):
        for k in range(_HANDED):
            store(batons, (i, baton_length(j) + k * LANES), load(work, (k, j)))


@inline
def fetch_later(span: Span, j: int) -> None:
    """Fetch the share of a later baton that goes with the vector from column j on."""
    start = span.later + (j - span.first) // LANES * span.pace
    for byte in range(0, span.pace, CACHE_LINE):
        claim(start + byte)
