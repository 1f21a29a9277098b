"""Seeded designs and layouts that several test files share."""

import json

import numpy as np

LAYOUTS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(np.repeat(a, 2, axis=0), 3, axis=-1)[::2, ::3],
    "reversed": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "rows apart": lambda a: np.c_[a, a][:, : a.shape[1]],
}

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"] + [
    f"Wampler{k}" for k in range(1, 6)
]


def conditioned(rng, n, d, condition, spectrum="graded"):
    """Return centred columns of about unit variance with that condition number."""
    Z = rng.standard_normal((n, d))
    U, V = np.linalg.qr(Z - Z.mean(0))[0], np.linalg.qr(rng.standard_normal((d, d)))[0]
    values = np.geomspace(1, 1 / condition, d)
    if spectrum == "one small":
        values[:-1] = 1
    return (U * values) @ V * np.sqrt(n)


def nist(reference_data, name):
    """Return X, y, whether there is an intercept, and the certified intercept and slopes."""
    facts = json.loads((reference_data / "nist/certified.json").read_text())[name]
    table = np.loadtxt(reference_data / f"nist/{name}.csv", delimiter=",", skiprows=1)
    X = table[:, 1:] if table.shape[1] > 2 else table[:, 1:] ** np.arange(1, facts["degree"] + 1)
    return X, table[:, 0], facts["intercept"], np.array(facts["estimates"], float)


def nist_digits(model, certified):
    """Return the correct digits of a model's worst coefficient."""
    ours = np.r_[model.intercept_, model.coef_][-len(certified) :]
    return -np.log10(max(np.abs(ours / certified - 1).max(), 1e-16))
