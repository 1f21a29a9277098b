"""From group labels to runs of rows, in linear time: a hash table, then a counting sort."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastreg_kernels.jit import inline, kernel
from fastreg_kernels.scratch import Integers
from fastreg_kernels.simd import address, prefetch

Words = NDArray[np.uint32]

# 2⁶⁴ over the golden ratio, whose multiples spread best.
_SPREAD = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)
# Scattered writes are announced this many rows ahead.
_AHEAD_ROWS = 32


@inline
def _same(a: Words, i: int, b: Words, j: int) -> bool:
    differences = 0
    for k in range(a.shape[1]):
        differences |= a[i, k] ^ b[j, k]
    return differences == 0


@kernel
def number_labels(
    labels: Words, table: Integers, known: Words, found: int, codes: Integers
) -> tuple[int, int]:
    """Give each row of `labels` its number among the `known` ones, to which new ones are added.

    `table` has a power of two of entries, more than `known` has rows, and −1 where it is empty.
    Return how many rows were numbered before `known` ran out of room, and how many are now found.
    """
    last = len(table) - 1
    for i in range(len(labels)):
        mixed: Any = np.uint64(0)
        for k in range(labels.shape[1]):
            mixed = (mixed ^ (mixed >> _HALF) ^ np.uint64(labels[i, k])) * _SPREAD
        at = np.int64(mixed >> _HALF) & last
        while table[at] >= 0 and not _same(labels, i, known, table[at]):
            at = (at + 1) & last
        if table[at] < 0:
            if found == len(known):
                return i, found
            for k in range(labels.shape[1]):
                known[found, k] = labels[i, k]
            table[at] = found
            found += 1
        codes[i] = table[at]
    return len(labels), found


@kernel
def tally_codes(codes: Integers, sizes: Integers, samples: Integers) -> None:
    """Add each code's rows to its size, and note one of them. −1 counts as the last code."""
    for i in range(len(codes)):
        sizes[codes[i]] += 1
        samples[codes[i]] = i


@kernel
def place_rows(codes: Integers, places: Integers, order: Integers) -> None:
    """List the rows in `order`, each at its code's next place; skip negatives."""
    for i in range(len(codes)):
        coming = codes[min(i + _AHEAD_ROWS, len(codes) - 1)]
        prefetch(address(order) + 8 * places[max(coming, 0)])
        if codes[i] >= 0:
            order[places[codes[i]]] = i
            places[codes[i]] += 1
