"""From labels of any kind to groups: runs of rows, in the order of their sorted keys."""

from collections import defaultdict
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from fastreg._inputs import Array
from fastreg._many.labels import Labels, is_missing, naive_time
from fastreg_kernels.many.labels import number_labels, place_rows, tally_codes
from fastreg_kernels.scratch import Integers

_BLOCK = 1 << 16
_FIRST_ROOM = 1 << 10
# Labels are first cut into runs of equal ones, if the runs are at least this long: in a
# sample, and then in all.
_LEAST_RUN, _SAMPLE = 4, 1 << 12
# Tables with an entry for every possible number then take little memory.
_ROWS_A_NUMBER = 16
# Python goes through this many texts sooner than pandas or PyArrow answers a few calls.
_FEW_TEXTS = 1 << 13


class Groups(NamedTuple):
    keys: list[Labels]
    """For each column of labels, each group's."""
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


def _words(values: Array) -> Array:
    """Return fixed-width values as rows of 32-bit words, equal where the values are."""
    if values.dtype.kind in "fc":
        values = values + 0.0  # −0 is 0.
    if values.itemsize % 4 or not values.itemsize:
        width = values.itemsize // 4 * 4 + 4
        values = values.astype(f"{values.dtype.kind.replace('b', 'u')}{width}")
    words = np.require(values, requirements=["C", "W"]).view(np.uint32)
    return words.reshape(len(values), values.itemsize // 4)


def _hash(values: Array) -> tuple[Integers, int]:
    """Number values of a fixed width in the order in which they appear."""
    codes, done, found = np.empty(len(values), np.int64), 0, 0
    known = np.empty((0, _words(values[:1]).shape[1]), np.uint32)
    while done < len(values):
        if found == len(known):
            old, known = known, np.empty((max(4 * found, _FIRST_ROOM), known.shape[1]), np.uint32)
            table = np.full(2 * len(known), -1)
            number_labels(old, table, known, 0, np.empty(found, np.int64))
        words = _words(values[done : done + _BLOCK])
        numbered, found = number_labels(words, table, known, found, codes[done:])
        done += numbered
    return codes, found


def _offsets(values: Array) -> tuple[Integers, int] | None:
    """Number whole numbers from the least, if they are close enough together."""
    if values.dtype.kind not in "iu" or not len(values):
        return None
    least = values.min()
    bound = int(values.max()) - int(least) + 1
    close = bound <= _FIRST_ROOM + len(values) // _ROWS_A_NUMBER
    # The cast may wrap around, but the differences are still right.
    return (np.subtract(values, least, dtype=np.int64, casting="unsafe"), bound) if close else None


def _polars_codes(texts: Any) -> Any:
    import polars as pl

    if texts.dtype == pl.String:
        texts = texts.cast(pl.Enum(texts.unique().drop_nulls()))
    return texts.to_physical().fill_null(0) if texts.null_count() else texts.to_physical()


def _number(values: Any) -> tuple[Integers, int]:
    """Give equal labels the same number and missing ones −1. Also return a bound on the numbers."""
    if not isinstance(values, np.ndarray):
        if values.implementation.is_pandas_like():
            codes, uniques = values.to_native().factorize()
            return codes.astype(np.int64, copy=False), len(uniques)
        import narwhals as nw

        missing = values.is_null().to_numpy() if values.null_count() else None
        is_text = values.dtype in (nw.String, nw.Categorical, nw.Enum)
        if is_text and values.implementation.is_polars():
            values = _polars_codes(values.to_native())
        elif is_text:
            values = values.cast(nw.String).fill_null("")
            known = values.unique().to_list()
            values = values.replace_strict(known, list(range(len(known))), return_dtype=nw.Int64)
        elif missing is not None and values.dtype.is_integer():
            values = values.fill_null(0)  # As floats, large labels would run together.
        codes, found = _number(values.to_numpy())
    elif values.dtype.kind in "OT":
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


def _changes(values: Any) -> Array | None:
    """Tell which labels differ from the one before, if the labels allow a quick comparison."""
    if not isinstance(values, np.ndarray):
        import narwhals as nw

        if values.null_count():
            return None
        if values.dtype in (nw.String, nw.Categorical, nw.Enum):
            return np.asarray((values[1:] != values[:-1]).to_numpy(), bool)
        values = values.to_numpy()
    return None if values.dtype.kind in "OT" else values[1:] != values[:-1]


def _run_starts(columns: list[Labels], n: int) -> Integers | None:
    """Return where runs of equal labels start, unless that is nearly everywhere or hard to tell."""
    for length in sorted({min(n, _SAMPLE), n}):
        starts = np.zeros(length, bool)
        starts[0] = True
        for column in columns:
            if (changes := _changes(column.values[:length])) is None:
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


def _sort_rows(columns: list[Labels]) -> Groups:
    codes, found = _number_rows(columns)
    sizes, samples = np.zeros(found + 1, np.int64), np.empty(found + 1, np.int64)
    tally_codes(np.require(codes, requirements=["C", "W"]), sizes, samples)
    used = np.flatnonzero(sizes[:found])
    used = used[_sorting([column.take(samples[used]) for column in columns])]
    bounds = np.concatenate([[0], np.cumsum(sizes[used])])
    places, order = np.zeros(found + 1, np.int64), np.empty(bounds[-1], np.int64)
    places[used] = bounds[:-1]
    place_rows(codes, places, order)
    in_place = len(order) == len(codes) and bool((order[1:] > order[:-1]).all())
    keys = [column.take(samples[used]) for column in columns]
    return Groups(keys, bounds, None if in_place else order)


def _group(columns: list[Labels]) -> Groups:
    n = len(columns[0].values)
    if (starts := _run_starts(columns, n)) is not None:
        heads = [column.take(starts) for column in columns]
        first = heads[0].to_numpy()
        if len(heads) == 1 and first[0] == first[0] and (first[1:] > first[:-1]).all():
            return Groups(heads, np.append(starts, n), None)
        runs = _sort_rows(heads)
        if runs.order is None:
            return Groups(runs.keys, np.append(starts, n)[runs.bounds], None)
    return _sort_rows(columns)


def _is_slow_text(values: Any) -> bool:
    import narwhals as nw

    return bool(not values.implementation.is_polars() and values.dtype == nw.String)


def find_groups(columns: list[Labels]) -> Groups:
    """Group the rows. Within a group, they keep their order."""
    short = [
        not isinstance(values, np.ndarray) and len(values) <= _FEW_TEXTS and _is_slow_text(values)
        for _, values in columns
    ]
    if not any(short):
        return _group(columns)
    pairs = zip(columns, short, strict=True)
    found = _group([Labels(c.name, c.to_numpy()) if plain else c for c, plain in pairs])
    samples = found.rows(found.bounds[:-1])
    return found._replace(keys=[column.take(samples) for column in columns])


def match_keys(known: list[Labels], keys: list[Labels]) -> Integers:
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
        old.append(a.tolist())
        new.append(b.tolist())
    places = {key: place for place, key in enumerate(zip(*old, strict=True))}
    return np.array([places.get(key, -1) for key in zip(*new, strict=True)], np.int64)
