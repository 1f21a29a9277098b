"""From labels of any kind to groups: runs of rows, in the order of their sorted keys."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from fastreg._inputs import Array
from fastreg._many.arrow import text_pieces
from fastreg._many.labels import Labels, is_missing, naive_time
from fastreg_kernels.many.labels import (
    KNOWN,
    KNOWN_COLUMNS,
    Layout,
    number_labels,
    place_rows,
    tally_codes,
)
from fastreg_kernels.scratch import Integers
from fastreg_kernels.simd import address

_FIRST_ROOM = 1 << 10
# Labels are first cut into runs of equal ones, if the runs are at least this long: in a
# sample, and then in all.
_LEAST_RUN, _SAMPLE = 4, 1 << 12
# Tables with an entry for every possible number then take little memory.
_ROWS_A_NUMBER = 16
# This many texts are numbered sooner than their library looks for runs.
_FEW_TEXTS = 1 << 15


class Groups(NamedTuple):
    keys: Callable[[], list[Labels]]
    """Returns each group's labels, for each column. Putting them in order can outlast a fit."""
    bounds: Integers
    """Group g has the places from bounds[g] to bounds[g + 1]."""
    order: Integers | None
    """The row in each place; None if each row is in its own. Rows without a label have none."""

    def rows(self, places: Any) -> Any:
        return places if self.order is None else self.order[places]

    def numbers(self, n: int) -> Integers:
        """Return each row's group, or −1."""
        numbers = np.full(n, -1)
        each = np.repeat(np.arange(len(self.bounds) - 1), np.diff(self.bounds))
        numbers[self.rows(slice(None))] = each
        return numbers


def _hash_pieces(pieces: list[tuple[Layout, int]], n: int) -> tuple[Integers, int]:
    """Number labels by their bytes, in the order in which they appear."""
    codes, start, found = np.empty(n, np.int64), 0, 0
    known = np.empty((_FIRST_ROOM, KNOWN_COLUMNS), np.int64)
    table = np.full(4 * len(known), -1)
    for layout, length in pieces:
        own, start = codes[start : start + length], start + length
        done, found = number_labels(layout, 0, table, known, found, own)
        while done < length:
            old, known = known, np.empty((4 * found, KNOWN_COLUMNS), np.int64)
            table, again = np.full(2 * len(known), -1), (KNOWN, address(old), old.strides[0])
            number_labels(again, 0, table, known, 0, np.empty(found, np.int64))
            done, found = number_labels(layout, done, table, known, found, own)
    return codes, found


def _hash(values: Array) -> tuple[Integers, int]:
    if values.dtype.kind in "fc":
        values = values + 0.0  # −0 is 0.
    layout = values.itemsize, address(values), values.strides[0]
    return _hash_pieces([(layout, len(values))], len(values))


def _offsets(values: Array) -> tuple[Integers, int] | None:
    """Number whole numbers from the least, if they are close enough together."""
    if values.dtype.kind not in "iu" or not len(values):
        return None
    least = values.min()
    bound = int(values.max()) - int(least) + 1
    close = bound <= _FIRST_ROOM + len(values) // _ROWS_A_NUMBER
    # The cast may wrap around, but the differences are still right.
    return (np.subtract(values, least, dtype=np.int64, casting="unsafe"), bound) if close else None


def _number(values: Any) -> tuple[Integers, int]:
    """Give equal labels the same number and missing ones −1. Also return a bound on the numbers."""
    if not isinstance(values, np.ndarray):
        if values.implementation.is_pandas_like():
            codes, uniques = values.to_native().factorize()
            return np.require(codes, np.int64, ["C", "W"]), len(uniques)
        import narwhals as nw

        if values.dtype in (nw.Categorical, nw.Enum) and values.implementation.is_polars():
            values = nw.from_native(values.to_native().to_physical(), series_only=True)
        elif values.dtype in (nw.String, nw.Categorical, nw.Enum):
            texts = values if values.dtype == nw.String else values.cast(nw.String)
            with text_pieces(texts.to_native()) as pieces:
                return _hash_pieces(pieces, len(values))
        missing = values.is_null().to_numpy() if values.null_count() else None
        if missing is not None and values.dtype.is_integer():
            values = values.fill_null(0)  # As floats, large labels would run together.
        codes, found = _number(values.to_numpy())
    elif values.dtype.char in "OTgG":  # Long doubles are padded with arbitrary bytes.
        numbers: defaultdict[Any, int] = defaultdict(count().__next__)
        codes = np.fromiter(map(numbers.__getitem__, values), np.int64, len(values))
        absent, found = np.fromiter(map(is_missing, numbers), bool, len(numbers)), len(numbers)
        missing = absent[codes] if absent.any() else None
    elif (codes_and_bound := _offsets(values)) is not None:
        return codes_and_bound
    else:
        codes, found = _hash(values)
        missing = values != values if values.dtype.kind in "fcmM" else None
    if missing is not None:
        codes[missing] = -1
    return codes, found


def _number_rows(columns: list[Labels]) -> tuple[Integers, int]:
    codes, found = _number(columns[0].values)
    for column in columns[1:]:
        more, more_found = _number(column.values)
        missing = (codes < 0) | (more < 0)
        codes *= more_found
        codes += more
        del more
        codes, found = _hash(codes)
        codes[missing] = -1
    return codes, found


def _changes(values: Any, rows: int) -> Array | None:
    """Tell which of the first labels differ from the one before, if that is quick to tell."""
    if not isinstance(values, np.ndarray):
        import narwhals as nw

        if values.dtype in (nw.String, nw.Categorical, nw.Enum):
            if len(values) <= _FEW_TEXTS or values.null_count():
                return None
            return np.asarray((values[1:rows] != values[: rows - 1]).to_numpy(), bool)
        if values.null_count():
            return None
        values = (values[:rows] if rows < len(values) else values).to_numpy()
    return None if values.dtype.kind in "OT" else values[1:rows] != values[: rows - 1]


def _run_starts(columns: list[Labels], n: int) -> Integers | None:
    """Return where runs of equal labels start, unless that is nearly everywhere or hard to tell."""
    for length in sorted({min(n, _SAMPLE), n}):
        starts = np.zeros(length, bool)
        starts[0] = True
        for column in columns:
            if (changes := _changes(column.values, length)) is None:
                return None
            starts[1:] |= changes
        if _LEAST_RUN * np.count_nonzero(starts) > length:
            return None
    return np.flatnonzero(starts)


def _sorting(keys: list[Labels]) -> Integers:
    try:
        arrays = [key.to_numpy() for key in reversed(keys)]
        if len(arrays) == 1:
            return arrays[0].argsort()
        return np.lexsort([np.unique(a, return_inverse=True)[1] for a in arrays])
    except TypeError as error:
        raise TypeError(f"groups has labels that cannot be sorted together: {error}") from None


def _take(columns: list[Labels], rows: Integers) -> list[Labels]:
    return [column.take(rows) for column in columns]


def _tally(columns: list[Labels]) -> tuple[Integers, Integers, Integers, list[Labels]]:
    """Return each row's code, each code's rows with −1's last, the codes in use, and their keys."""
    codes, found = _number_rows(columns)
    sizes, samples = np.zeros(found + 1, np.int64), np.empty(found + 1, np.int64)
    tally_codes(codes, sizes, samples)
    used = sizes[:found].nonzero()[0]
    return codes, sizes, used, _take(columns, samples[used])


def _sort_rows(columns: list[Labels]) -> Groups:
    codes, sizes, used, keys = _tally(columns)
    ranks, bounds = _sorting(keys), np.zeros(len(used) + 1, np.int64)
    used = used[ranks]
    sizes[used].cumsum(out=bounds[1:])
    places, order = np.zeros_like(sizes), np.empty(bounds[-1], np.int64)
    places[used] = bounds[:-1]
    place_rows(codes, places, order)
    joins = bounds[1:-1]
    in_place = len(order) == len(codes) and bool((order[joins] > order[joins - 1]).all())
    return Groups(partial(_take, keys, ranks), bounds, None if in_place else order)


def find_groups(columns: list[Labels]) -> Groups:
    """Group the rows. Within a group, they keep their order."""
    n = len(columns[0].values)
    if (starts := _run_starts(columns, n)) is not None:
        heads = _take(columns, starts)
        first = heads[0].to_numpy()
        if len(heads) == 1 and first[0] == first[0] and (first[1:] > first[:-1]).all():
            return Groups(heads.copy, np.append(starts, n), None)
        runs = _sort_rows(heads)
        if runs.order is None:
            return Groups(runs.keys, np.append(starts, n)[runs.bounds], None)
    return _sort_rows(columns)


def _match_keys(known: list[Labels], keys: list[Labels]) -> Integers:
    """Return where each of the `keys` is among the `known` ones, or −1."""
    if len(keys) != len(known):
        raise ValueError(f"groups has {len(keys)} columns, but the fits had {len(known)}")
    names, known_names = [key.name for key in keys], [key.name for key in known]
    if len(keys) > 1 and names != known_names and set(names) == set(known_names):
        raise ValueError(f"groups has its columns in another order, {names}, than {known_names}")
    old, new = [], []
    for pair in zip(known, keys, strict=True):
        a, b = (key.to_numpy() for key in pair)
        if "M" in (a.dtype.kind, b.dtype.kind) and {a.dtype.kind, b.dtype.kind} <= {"M", "O"}:
            a, b = (
                np.array([*map(naive_time, x)], "M8") if x.dtype == object else x for x in (a, b)
            )
        if a.dtype.kind == b.dtype.kind in "mM":
            a, b = (x.astype(np.result_type(a, b)) for x in (a, b))
        if len(keys) == 1 and len(a) and a.dtype == b.dtype and a.dtype.kind in "iufmM":
            nearest = np.minimum(a.searchsorted(b), len(a) - 1)  # The known keys are sorted.
            return np.where(a[nearest] == b, nearest, -1)
        old.append(a.tolist())
        new.append(b.tolist())
    places = {key: place for place, key in enumerate(zip(*old, strict=True))}
    return np.array([places.get(key, -1) for key in zip(*new, strict=True)], np.int64)


def match_rows(known: list[Labels], columns: list[Labels]) -> Integers:
    """Return where each row's labels are among the `known` keys, or −1."""
    n = len(columns[0].values)
    starts = _run_starts(columns, n)
    codes, sizes, used, keys = _tally(columns if starts is None else _take(columns, starts))
    places = np.full_like(sizes, -1)
    places[used] = _match_keys(known, keys)
    return places[codes] if starts is None else np.repeat(places[codes], np.diff(starts, append=n))
