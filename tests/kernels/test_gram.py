"""The tuned routines, against NumPy on whole numbers, whose sums are exact."""

import ctypes
import mmap
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastreg_kernels import gram as g
from fastreg_kernels.jit import kernel
from fastreg_kernels.matrix import DTYPES, Rows, absent, between, matrix, matrix_of_columns, take
from fastreg_kernels.predict import predict
from fastreg_kernels.reading import read_block
from fastreg_kernels.reflections import absorb
from fastreg_kernels.scratch import NO_SCRATCH, padded
from fastreg_kernels.simd import LANES, address
from fastreg_kernels.tile import TILE_VECTORS, VECTOR_BYTES, tile
from fastreg_kernels.triangular import cholesky, factor_shape
from tests.designs import LAYOUTS


def check_gram(X, y, w=None, described=None, targets=None):
    n, d = X.shape
    columns = d + y.shape[1]
    weights = absent(n) if w is None else matrix(w)
    rows = Rows(described or matrix(X), targets or matrix(y), weights)
    w = np.ones(n) if w is None else w
    for scale in 1, 2:  # Unscaled rows take loops of their own.
        frame = np.array([np.arange(columns), np.full(columns, scale), np.ones(columns)], float)
        sums = np.full(g.sums_shape(d, columns), np.nan)
        gram = g.targets_gram if g.suits_targets(*rows[:2]) else g.gram
        gram(rows, frame, sums, NO_SCRATCH)
        Z = np.c_[X.astype(float), y] * scale - frame[g.ORIGIN]
        assert_array_equal(np.triu(sums[:d, :columns]), np.triu((Z.T * w)[:d] @ Z))
        assert_array_equal(sums[g.SUMS, :columns], w @ Z)
        assert_array_equal(sums[g.SUMS_OF_SQUARES, :columns], w @ Z**2)
        assert sums[g.SUM_OF_WEIGHTS, 0] == w.sum()


@kernel
def one_tile(rows, vectors, C, A, B):
    c, a = (address(C), C.strides[0]), (address(A), A.strides[0])
    tile(rows, vectors, c, a, (address(B), B.strides[0], VECTOR_BYTES), len(A), -1.0, a)


@pytest.mark.parametrize("vectors", range(1, TILE_VECTORS + 1))
def test_the_tile_updates_its_block_and_nothing_else(rng, vectors):
    for rows in range(1, LANES + 2):
        for depth in 0, 1, 7, 64:
            A, B, C = (rng.integers(-9, 9, (m, 40)).astype(float) for m in (depth, depth, 12))
            expected, before, width = C - A.T[:12] @ B, C.copy(), vectors * LANES
            one_tile(rows, vectors, C, A, B)
            assert_array_equal(C[: min(rows, LANES), :width], expected[: min(rows, LANES), :width])
            assert_array_equal(C[LANES:], before[LANES:])
            assert_array_equal(C[:, width:], before[:, width:])


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_gram_is_exact_for_every_remainder_of_the_vector_width(rng, layout):
    for d in [*range(1, 35), 61]:
        n, t = rng.choice([1, 2, 7, 127, 128, 129, 300]), rng.choice([1, 3, 12])
        X = layout(rng.integers(0, 99, (n, d)).astype(rng.choice(DTYPES[:3] + DTYPES)))
        w = rng.integers(0, 4, n) ** 2 if d % 2 else None
        check_gram(X, layout(rng.integers(-9, 9, (n, t))), w)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8"])
@pytest.mark.parametrize("order", "CF")
def test_gram_is_exact_for_features_and_targets_of_one_dtype(rng, dtype, order):
    shapes = [(d, t) for d in (1, 2, 3, 5) for t in (*range(1, 2 * LANES + 2), 70, 1024)]
    for d, t in [*shapes, *((d, 1) for d in range(4, 31))]:
        n = rng.choice([3, 16, 130, 1000, 1536])
        X, y = (rng.integers(-9, 99, (n, k)).astype(dtype, order) for k in (d, t))
        check_gram(X, y)
        check_gram(X, y, rng.integers(0, 4, n) ** 2)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_gram_is_exact_for_many_targets_on_few_features(rng, layout):
    for d, t in (1, 681), (1, 1363), (3, 402), (4, 49), (7, 225), (13, 301), (32, 1283):
        n, dtype = rng.choice([5, 64, 131, 530]), rng.choice(DTYPES[:5])
        X, y = rng.integers(-9, 99, (n, d)), layout(rng.integers(-9, 99, (n, t)).astype(dtype))
        check_gram(X, y)
        check_gram(X, y, rng.integers(0, 4, n) ** 2)


def test_gram_reads_targets_of_mixed_dtypes_in_pieces(rng):
    X, y = rng.integers(9, size=(700, 2)), rng.integers(99, size=(700, 2 * len(DTYPES) + 1))
    columns = [column.astype(DTYPES[k // 2 % len(DTYPES)]) for k, column in enumerate(y.T)]
    columns[1] = np.split(columns[1].copy(), [3, 520])
    check_gram(X[30:], y[30:], targets=between(matrix_of_columns(columns), 30, 700))


def test_large_integers_are_read_as_the_nearest_floats(rng):
    edges = [2**k + step for k in (31, 32, 53, 54, 62) for step in (-1, 0, 1, 2, 3, 513)]
    random = rng.integers(-(2**63), 2**63, 194) >> rng.integers(64, size=194)
    X = np.r_[edges, np.negative(edges), -(2**63), 2**63 - 1, random].reshape(-1, 8)
    for layout in LAYOUTS.values():
        block = np.empty(X.T.shape)
        read_block(matrix(layout(X)), 0, len(X), block)
        assert block.T.tolist() == [[float(value) for value in row] for row in X.tolist()]


def test_gram_is_exact_when_split_over_threads(rng):
    X = rng.integers(-9, 9, (150_001, 11)).astype(float)
    check_gram(X[:, :10], X[:, 10:], rng.integers(0, 3, len(X)) ** 2.0)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_gram_is_exact_when_threads_share_the_products(rng, monkeypatch, layout):
    monkeypatch.setattr("fastreg_kernels.gram.broad.LONGEST_PART_NS", 1)
    for d in range(190, 192 + LANES):
        n, t = rng.choice([300, 385, 512, 513, 700]), rng.choice([1, 3, 70])
        X = layout(rng.integers(0, 99, (n, d)).astype(rng.choice(DTYPES[:4])))
        w = rng.integers(0, 4, n) ** 2 if d % 2 else None
        check_gram(X, layout(rng.integers(-9, 9, (n, t))), w)


def test_gram_reads_separate_columns_in_pieces_and_chosen_rows(rng):
    dtypes = [*DTYPES, bool, *["f4"] * 13, *["f8"] * 9]
    columns = [rng.integers(0, 99, 500).astype(dtype) for dtype in dtypes]
    X, y, order = (
        np.array(columns, float).T.copy(),
        rng.integers(9, size=(200, 1)),
        rng.permutation(500),
    )
    pieces = [
        np.split(c, [j, j, 100 + 3 * j, 101 + 3 * j, 228, 499]) for j, c in enumerate(columns)
    ]
    pieces = [
        [piece.copy() if k % 2 else np.repeat(piece, 2)[::2] for k, piece in enumerate(c)]
        for c in pieces
    ]
    for whole in matrix(X), matrix_of_columns(columns), matrix_of_columns(pieces):
        check_gram(X[100:300], y, described=between(whole, 100, 300))
        check_gram(X[order[50:250]], y, described=between(take(whole, order), 50, 250))


@pytest.mark.parametrize("d", [1, 2, 7, 8, 9, *range(11, 20), 63, 65, 150, 230])
@pytest.mark.parametrize("t", [2, 45])
def test_cholesky_and_householder_give_the_same_factor_as_lapack(rng, d, t):
    Z = rng.standard_normal((padded(2 * d + t + 1), d + t))
    expected = np.linalg.cholesky(Z.T @ Z).T[:d]
    by_products, by_rows = np.zeros(factor_shape(d, t)), np.zeros((d, d + t))
    by_products[:d, : d + t] = (Z.T @ Z)[:d]
    assert cholesky(by_products, d)
    absorb(by_rows, d, Z.T.copy(), len(Z), len(Z))
    assert_allclose(np.triu(by_products[:d, : d + t]), expected, atol=1e-11)
    assert_allclose(by_rows, expected, atol=1e-11)
    assert not cholesky(np.zeros(factor_shape(d, 0)), d)


def fenced(array, order, at_end):
    """Copy an array to memory that begins or ends at a page that may not be touched."""
    page = mmap.PAGESIZE
    length = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, length + 2 * page), np.uint8)
    for fence in 0, page + length:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + fence), page, 0) == 0
    start = page + (length - array.nbytes) * at_end
    copy = np.ndarray(array.shape, array.dtype, memory, start, order=order)
    copy[...] = array
    return copy


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "i4", "i2", "u1"])
@pytest.mark.parametrize("order", "CF")
def test_vector_loads_stop_at_a_protected_page(rng, dtype, order):
    for d in range(1, 2 * LANES + 2):
        for n, at_end in (1, True), (5, True), (131, True), (136, True), (3, False):
            X, y, w = (
                fenced(values.astype(dtype), order, at_end)
                for values in (
                    rng.integers(9, size=(n, d)),
                    rng.integers(9, size=(n, 2 if d > 2 else LANES + 1)),
                    np.ones(n),
                )
            )
            check_gram(X, y, w)
            check_gram(X[::-2, ::-1], y[::-2], w[::-2])
            block = np.empty((d, padded(n)))
            read_block(matrix(X), 0, n, block)
            assert_array_equal(block[:, :n], X.T)
            for t in 1, 3:
                out = fenced(np.zeros((n, t)), "C", at_end)
                assert predict(X, np.ones((t, d)), np.zeros(t), out)
                assert_array_equal(out[:, -1], X.sum(1))


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_gram_is_exact_when_threads_share_many_targets(rng, layout):
    for n, d, t in (530, 17, 601), (129, 50, 1203), (300, 99, 200), (257, 128, 199):
        dtype = rng.choice(DTYPES[:5])
        X, y = rng.integers(-9, 99, (n, d)), layout(rng.integers(-9, 99, (n, t)).astype(dtype))
        assert g.is_broad(n, d, t)
        check_gram(X, y)
        check_gram(layout(X), y, rng.integers(0, 4, n) ** 2)
