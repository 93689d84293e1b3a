from fractions import Fraction

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from derivjax.fused import precise

exact = np.vectorize(Fraction, otypes=[object])


def value(number):
    return exact(number.high) + exact(number.low)


@given(seed=st.integers(0, 2**32), rows=st.integers(1, 40), columns=st.integers(1, 9))
def test_products_are_good_to_ninety_bits(seed, rows, columns):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(rows, columns)) * 10.0 ** rng.integers(-30, 30, columns)
    v, r = (precise.Precise(rng.normal(size=n), 1e-17 * rng.normal(size=n)) for n in (columns, rows))
    largest, matrix = abs(A).max(axis=0), precise.Matrix(A)
    assert (abs(value(matrix @ v) - exact(A) @ value(v)) <= 2.0**-90 * (largest @ abs(v.high))).all()
    assert (abs(value(r @ matrix) - value(r) @ exact(A)) <= 2.0**-90 * largest * abs(r.high).sum()).all()
    assert (abs(value(A[0] * v) / (exact(A[0]) * value(v)) - 1) <= 2.0**-100).all()
    assert abs(value(r.sum(axis=0)) - value(r).sum()) <= 2.0**-90 * abs(r.high).sum()
