"""Gram–Schmidt against the earlier weights, a group of them at a time."""

from fastreg_kernels.jit import inline, jitable
from fastreg_kernels.matrix import columns_between, matrix
from fastreg_kernels.pls.along_rows import NO_SHARES, PLAIN, Design, add_group, group_scores
from fastreg_kernels.scratch import Floats, fill, stack_room, view
from fastreg_kernels.simd import total
from fastreg_kernels.strips import GROUP, group_of_rows, pushed, turned
from fastreg_kernels.vectors import add_multiple, inner

TOGETHER = 8
"""So many rows share a reading of the weights."""


@inline
def _remove_group(s: Floats, group: Floats) -> float:
    """Remove from s its parts along a `GROUP` of weights at once, and return their squares."""
    W = Design(columns_between(matrix(group), 0, len(s)), s, s, True)
    rows = group_of_rows(W.X, 0, GROUP)
    sums, shares, removed = group_scores(W, PLAIN, rows, s), NO_SHARES, 0.0
    for _ in range(GROUP):
        shares, sums = pushed(shares, -total(sums[0])), turned(sums)
        removed += shares[-1] * shares[-1]
    add_group(W, PLAIN, rows, shares, s)
    return removed


@jitable
def orthogonalise(S: Floats, earlier: Floats) -> None:
    """Remove from S's rows their parts along the weights, again if little else was there."""
    removed, grouped = view(0.0, stack_room(TOGETHER), (TOGETHER,)), len(earlier) // GROUP * GROUP
    for _ in range(3):
        fill(removed, 0.0)
        for j in range(0, grouped, GROUP):
            for k in range(len(S)):
                removed[k] += _remove_group(S[k], earlier[j : j + GROUP])
        settled = True
        for k in range(len(S)):
            for j in range(grouped, len(earlier)):
                share = inner(S[k], earlier[j])
                add_multiple(S[k], -share, earlier[j])
                removed[k] += share * share
            settled &= removed[k] <= inner(S[k], S[k])
        if settled:
            break
