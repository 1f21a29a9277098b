"""Slabs of targets: each is solved on one thread, in scratch that stays in cache."""

from collections.abc import Callable
from typing import Any

from fastreg_kernels.crew import crew_size, shared
from fastreg_kernels.jit import inline, jitable, made_for
from fastreg_kernels.scratch import LINE, Floats, carve, space
from fastreg_kernels.tile import TILE_COLUMNS

SLAB = 48 // TILE_COLUMNS * TILE_COLUMNS
"""The targets in a slab: whole tiles."""

# Each thread takes a few runs of slabs, since one slab may be quicker to solve than to hand over.
_MOST_SEATS, _RUNS = 16, 4
# Threads gain from this many slabs on, and from this many slopes in all of them.
_SHARED_SLABS, _SHARED_SLOPES = 4, 1 << 14


@inline
def _slab_count(t: int) -> int:
    return (t + SLAB - 1) // SLAB


@inline
def shares_slabs(d: int, t: int) -> bool:
    """Tell whether threads gain on t targets of d slopes."""
    return t >= _SHARED_SLABS * SLAB and d * t >= _SHARED_SLOPES


@inline
def _seat_count(d: int, t: int) -> int:
    return min(_slab_count(t), _MOST_SEATS) if shares_slabs(d, t) else 1


@inline
def slabs_space(d: int, t: int, length: int) -> int:
    """Return the scratch of a loop over slabs that each take `length`."""
    return LINE + _seat_count(d, t) * space(length)


def slab_loop(solve: Callable[[Any, int, Floats], bool]) -> Callable[..., bool]:
    """Return a jitable ``loop(job, d, t, length, scratch)``, which tells if all slabs were good.

    The jitable ``solve(job, first, scratch)`` takes the slab from that target on, and tells so too.
    """

    @shared
    @jitable
    @made_for(solve)
    def solve_runs(
        run: int, seat: int, job: Any, cut: tuple[int, int], seats: Floats, bad: Floats
    ) -> None:
        slabs, runs = cut
        for slab in range(slabs * run // runs, slabs * (run + 1) // runs):
            if not solve(job, slab * SLAB, seats[seat]):
                bad[0] = 1.0

    @jitable
    @made_for(solve)
    def loop(job: Any, d: int, t: int, length: int, scratch: Floats) -> bool:
        bad, scratch = carve(scratch, (1,))
        seats, _ = carve(scratch, (min(_seat_count(d, t), crew_size()), space(length)))
        runs, bad[0] = min(_slab_count(t), _RUNS * len(seats)), 0.0
        solve_runs(runs, len(seats), job, (_slab_count(t), runs), seats, bad)
        return not bad[0]

    return loop
