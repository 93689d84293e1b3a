"""How other calls are made from the example, and how the formula checks use them."""

import enum
import inspect
from typing import Literal

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import derivjax as dj
from derivjax.check.explain.smallest import smallest_call
from derivjax.check.problem.call import Call, Place, Variation
from derivjax.check.sampling import indices, options
from derivjax.check.sampling.sizes import Sizes
from tests.check.helpers import X, failure, w


def sizes_of(*args, shapes=None):
    call = Call(args, None, list("abcd"))
    return Sizes(call, dict(enumerate(shapes or ())), [0], inferred=() if shapes else call.values)


def moved(sizes, group, size):
    return sizes.apply(Variation().resized(sizes.groups[group].axes, size)).args


def test_equal_sizes_move_together_and_indices_stay_valid():
    sizes = sizes_of(abs(X), np.array([3, -100, *[0] * 10, 2]))
    for group, size, shape in ((0, 40, (40, 4)), (1, 2, (13, 2))):
        x, labels = moved(sizes, group, size)
        assert (x.shape, labels.shape) == (shape, shape[:1])
        assert (x > 0).all()
        assert len(np.unique(x)) == x.size
        assert (labels.min(), labels.max()) == (-100, shape[1] - 1)


def test_declared_names_formulas_and_fixed_sizes():
    sizes = sizes_of(np.ones((2, 5, 4, 4)), np.ones((4, 9)), np.ones((5, 1)), shapes=["*b n 4", "n 2*n+1", "rows=_ #n"])
    assert [a.shape for a in moved(sizes, 2, 3)] == [(2, 5, 3, 4), (3, 7), (5, 1)]
    assert sizes.batches() == [(Place(0, 0),)]


@pytest.mark.parametrize(
    "keywords, message",
    [
        (dict(shapes=("n",)), "for each of the 2 positional"),
        (dict(shapes=("n", "m")), "does not fit X"),
        (dict(shapes=("n", "n m")), "X's first size is 13, but"),
        (dict(shapes=("n", "m 5")), "does not fit X"),
        (dict(shapes=("n", "exit() n")), "Cannot work out"),
        (dict(vary=dict(lam=[1.0])), "vary names 'lam'"),
        (dict(vary=dict(X="ab")), "vary must be"),
    ],
)
def test_a_bad_declaration_names_its_cause(keywords, message):
    with pytest.raises(ValueError, match=message):
        dj.check_grad(lambda w, X: jnp.sum(X @ w), lambda w, X: X.sum(0), w, X, **keywords)


def test_options_from_a_signature():
    Mode = enum.Enum("Mode", "FAST EXACT")

    def op(x, flag, eps=0.0, how: Literal["a", "b", "c"] | None = "a", mode=Mode.FAST, causal=False, mask=None): ...

    call, signature = Call([X, True], dict(how="b", mask=X), ["x", "flag"]), inspect.signature(op)
    found = options.of_operation(
        call, [Place(0, 0)], True, signature, options.annotations(op, signature), {}, ()
    ).options
    assert [(call.name(option.place), option.value) for option in found] == [
        ("how", "a"),
        ("how", "c"),
        ("mask", None),
        ("flag", False),
        ("eps", 0.3),
        ("mode", Mode.EXACT),
        ("causal", True),
    ]


@given(order=st.permutations(range(6)), size=st.integers(1, 12))
def test_a_resized_permutation_and_its_inverse_stay_so(order, size):
    forth = indices.resized_permutation(np.array(order), size)
    back = indices.resized_permutation(np.argsort(order), size, backward=True)
    assert forth[back].tolist() == list(range(size))


def test_an_integer_that_hides_a_term_is_varied_and_any_other_is_named():
    f, slip = lambda x, weight: weight * np.sum(np.sin(x)), lambda x, weight: np.cos(x)
    assert "when weight=2" in failure(f, slip, w, 1).headline
    report = dj.check_grad(lambda x, n: np.sum(x) / n, lambda x, n: np.ones_like(x) / len(x), w, 4)
    assert any("other values of n" in line for line in report.unchecked)


@pytest.mark.parametrize(
    "fails, found, least, words",
    [
        (lambda n: n % 4 != 0, 9, 1, "is not a multiple of 4"),
        (lambda n: n > 8 and n % 8 != 0, 131, 9, "is above 8 and not a multiple of 8"),
        (lambda n: n > 1024, 4099, 1025, "is 1025 or more"),
        (lambda n: n > 1024 and n % 1024 != 0, 4099, 1025, "is above 1024 and not a multiple of 1024"),
        (lambda n: n < 3, 2, 1, "is 2 or less"),
        (lambda n: n == 1, 1, 1, "is 1"),
        (lambda n: n != 8, 9, 1, "is not 8"),
    ],
)
def test_a_failing_size_is_shrunk_and_its_pattern_named(fails, found, least, words):
    sizes = sizes_of(np.ones(8))
    (axis,) = sizes.groups[0].axes
    small, conditions = smallest_call(sizes, Variation(), Variation({axis: found}), lambda v: fails(v.sizes[axis]))
    assert (small.sizes[axis], conditions) == (least, [f"a's length {words}"])


def test_a_fixed_float_hides_nothing():
    f = lambda x, settings, count: jnp.sum(jnp.sin(x)) + settings["lam"] * x @ x
    args = np.zeros(3), {"lam": 1.0}, 3.0
    assert dj.check_grad(f, lambda x, settings, count: np.cos(x) + 2 * settings["lam"] * x * count / 3, *args)
    slip = lambda x, settings, count: np.cos(x) + 2 * x
    report = failure(f, slip, *args)
    assert (report.mistake.kind, report.counterexample[1]) == ("option", {"lam": 0.7})
    assert "settings['lam']=0.7" in report.headline
    assert dj.check_grad(f, slip, *args, vary=False)


def test_listed_values_must_work():
    f = lambda x, power: jnp.sum(x**power)
    assert "power=3" in failure(f, lambda x, power: 2 * x, w, 2, vary=dict(power=[2, 3])).headline
    assert "raises" in failure(f, lambda x, power: {2: 2 * x}[power], w, 2, vary=dict(power=[3])).headline


def test_data_moves_only_if_it_is_declared_and_a_count_follows_it():
    f = lambda w, X, m: jnp.mean((X @ w) ** 2) / 2
    by_columns = lambda w, X, m: X.T @ (X @ w) / len(w)
    assert dj.check_grad(f, by_columns, w, X[:4], 4)
    assert failure(f, by_columns, w, X[:4], 4, shapes=("n", "m n", None)).mistake.kind == "size"
    assert dj.check_grad(f, lambda w, X, m: X.T @ (X @ w) / m, w, X, 13, shapes=("4", "m 4", None))
