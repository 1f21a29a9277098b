import numpy as np
import pandas as pd
import pytest

import fastreg as fr

DAYS = np.array(["2020-01-01", "2020-01-02"], "M8[D]")


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (list(np.ma.masked_equal([[1, 2], [3, 4]], 4)), "missing value .* row 1, column 1"),
        (pd.DataFrame({"a": [1.0, pd.NA]}), "missing value .* row 1, column 'a'"),
        ([[0.5, DAYS[0]], [1.5, DAYS[1]]], "a date or a duration at row 0, column 1"),
    ],
)
def test_cells_that_numpy_would_turn_into_numbers_or_choke_on_are_named(X, message):
    with pytest.raises(ValueError, match=message):
        fr.LinearRegression().fit(X, [1, 2])
