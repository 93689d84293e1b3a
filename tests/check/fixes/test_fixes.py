import functools
import importlib.util
import linecache
import pathlib
import pickle
import sys
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

import derivjax as dj
from benchmarks.checkers import is_right
from benchmarks.programs import generate
from derivjax.check.fixes import search
from tests.check.helpers import A, X, cell, failure, opaque, w, y
from tests.memory import peak_below

# f, the wrong derivative, and the same as a person would mend it
SLIPS = [
    ("np.mean((X @ w - y)**2) / 2", "X.T @ (X @ w - y)", "X.T @ (X @ w - y) / len(y)"),
    ("np.mean((X @ w - y)**2) / 2", "X.T @ (X @ w - y) / (len(y) - 1)", "X.T @ (X @ w - y) / len(y)"),
    ("np.mean((X @ w - y)**2) / 2", "X.T @ (y - X @ w) / len(y)", "X.T @ (X @ w - y) / len(y)"),
    ("np.sum((X @ w - y)**2)", "X.T @ (X @ w - y)", "2 * X.T @ (X @ w - y)"),
    ("np.sum(X @ w)", "X.mean(0)", "X.sum(0)"),
    ("np.sum(A @ w)", "A.sum(axis=1)", "A.sum(axis=0)"),
    ("np.sum(np.sin(A @ w))", "A @ np.cos(A @ w)", "A.T @ np.cos(A @ w)"),
    ("np.sum(w**4)", "4 * w**4", "4 * w**3"),
    ("np.sum(np.sin(w) + w**2 / 2) / 7", "np.cos(w) + w / 7", "(np.cos(w) + w) / 7"),
    ("np.sum(np.sin(w))", "np.sin(w)", "np.cos(w)"),
    ("np.sum(np.maximum(w, 0)**2)", "2 * w * (w < 0)", "2 * w * (w > 0)"),
    ("np.sum(np.sin(w)) + 0.3 * np.sum(abs(w))", "np.cos(w)", "np.cos(w) + 0.3 * np.sign(w)"),
    ("np.sum(np.exp(np.sin(w)))", "np.exp(np.sin(w))", "np.exp(np.sin(w)) * np.cos(w)"),
    ("np.sum((X @ w - y)**2) / 2", "X.T @ ((X @ w)[:, None] - y)", "X.T @ (X @ w - y)"),
    ("np.sum(w**3)", "np.where(w > 0, 3 * w**2, np.nan)", "3 * w**2"),
]


@pytest.mark.parametrize("f, wrong, mended", SLIPS)
def test_the_edit_is_the_one_a_person_would_make(f, wrong, mended):
    names = cell(f"def f(w):\n    w = np.asarray(w)\n    return {f}\ndef grad(w):\n    return {wrong}  # é\n")
    report = failure(names["f"], names["grad"], w)
    assert (report.fix.line, report.fix.old, report.fix.new) == (5, f"return {wrong}  # é", f"return {mended}  # é")
    assert f"<cell>:5  - return {wrong}" in str(report)
    assert np.allclose(report.fix.function(w), eval(mended, names | {"w": w}))


def ridge(w, X, y, lam, order=None):
    return np.mean((X @ np.asarray(w) - y) ** 2) / 2 + lam * np.sum(w**2) / 2


@pytest.mark.parametrize("lam", [0.5, 1.0, 1 / 13])
def test_a_factor_is_confirmed_at_another_value_of_its_name(lam):
    def grad(w, X, y, lam):
        return X.T @ (X @ w - y) / len(y) + w

    assert failure(ridge, grad, w, X, y, lam).fix.new.endswith("+ lam * w")


def test_a_name_that_f_never_reads_is_not_blamed():
    def grad(w, X, y, lam, order):
        return X.T @ (X @ w - y) / len(y) + lam * w / 6

    for order in (3, 3.0, 6):
        assert "order" not in str(failure(ridge, grad, w, X, y, 0.7, order))


def test_a_name_that_only_f_closes_over():
    strength = 0.37
    f = lambda w: jnp.sum(jnp.sin(w)) + strength * jnp.sum(w**2)
    fix = failure(f, lambda w: np.cos(w), w).fix
    assert "np.cos(w) + 2 * strength * w" in fix.new
    assert dj.check_grad(f, fix.function, w)


class Layer:
    def __init__(self):
        self.W, self.__gain = A, 1.5

    def loss(self, x):
        return self.__gain * np.sum(np.tanh(self.W @ np.asarray(x)))

    def _back(self, delta):
        return self.__gain * self.W @ delta

    def grad(self, x, verbose):
        assert not verbose
        return self._back(1 - np.tanh(self.W @ x) ** 2)


def test_through_methods_partial_and_helpers():
    layer, code = Layer(), Layer._back.__code__
    report = failure(layer.loss, functools.partial(layer.grad, verbose=False), w)
    assert report.mistake.kind == "transpose"
    assert report.fix.new == "return self.__gain * self.W.T @ delta"
    assert pathlib.Path(report.fix.file).read_text().splitlines()[report.fix.line - 1].strip() == report.fix.old
    assert Layer._back.__code__ is code and not np.allclose(report.fix.function(w), layer.grad(w, False))
    assert pickle.loads(pickle.dumps(report)).fix == report.fix


def test_through_jit_and_no_trace_of_the_edit_stays():
    data = X.copy()

    @jax.jit
    def slope(x, data):
        data *= 2  # harmless under jit
        return jnp.cos(x).at[0].multiply(1) * data.sum() / 2

    f = lambda x: -jnp.sum(jnp.sin(x)) * data.sum()
    fix = failure(f, lambda x: slope(x, data), w).fix
    for x in (w, np.ones(7)):
        assert np.allclose(fix.function(x), -np.cos(x) * X.sum(), 1e-4)
        assert np.allclose(slope(x, X), np.cos(x) * X.sum(), 1e-4)
    assert np.array_equal(data, X)


def test_f_is_never_bent_to_its_derivative():
    def both(x):
        square = x**2
        return np.sum(np.asarray(square) ** 2), square * x

    fix = failure(both, True, w).fix
    assert fix.new.endswith("4 * square * x")
    assert fix.function(w)[0] == both(w)[0]


def test_every_kind_of_derivative():
    f, total = lambda x: np.tanh(A @ np.asarray(x)), lambda x: jnp.sum(jnp.sin(x))

    def jac(x):
        return A * (1 - np.tanh(A @ x) ** 2)

    def backward(x):
        dz = np.sin(2 * x)
        return 2 * dz, {"z": dz}

    assert "[:, None]" in failure(f, jac, w, check=dj.check_jacobian).fix.new
    assert "-np." in failure(total, lambda x: np.diag(np.sin(x)), w, check=dj.check_hessian).fix.new
    assert "np.cos(x) * v" in failure(jnp.sin, lambda x, v: np.cos(x), w, check=dj.check_jvp).fix.new
    assert "-v" in failure(total, lambda x, v: v * np.sin(x), w, check=dj.check_hvp).fix.new
    tapped = lambda x: jnp.sum(jnp.sin(dj.tap("z", 2 * x)))
    assert failure(tapped, backward, w, check=dj.check_backward).fix.new == "dz = np.cos(2 * x)"


def test_statements():
    index = np.array([0, 2, 2])

    def gather(x):
        g = np.zeros(4)
        g[index] += 2 * x[index]
        return g

    def looped(x):
        g = np.zeros(4)
        for row in A:
            g = row * np.cos(row @ x)
        return g

    assert failure(lambda x: jnp.sum(x[index] ** 2), gather, w).fix.new == "np.add.at(g, index, 2 * x[index])"
    assert failure(opaque(lambda x: np.sin(A @ x).sum()), looped, w).fix.new == "g += row * np.cos(row @ x)"


def test_two_custom_rules_of_jax_under_jit_and_vmap():
    @functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
    def power(x, n):
        return x**n

    @power.defjvp
    def power_jvp(n, primals, tangents):
        return primals[0] ** n, primals[0] ** (n - 1) * tangents[0]

    def backward(x, g):
        return (g * jnp.sin(x),)

    cosine = jax.custom_vjp(lambda x: jnp.cos(x))
    cosine.defvjp(lambda x: (cosine(x), x), backward)
    report = failure(jax.jit(lambda x: jax.vmap(cosine)(power(x, 5))), A, check=dj.check_rules)
    assert "n * primals[0] ** (n - 1)" in report.fix.new
    assert "+ return (-g * jnp.sin(x),)" in str(report)


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
def test_a_backward_of_pytorch():
    import torch

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.save_for_backward(a, b)
            return a.sin() * b

        @staticmethod
        def backward(ctx, g):
            a, b = ctx.saved_tensors
            return g * a.sin(), g * b * a.cos()

    args = torch.tensor(w), torch.tensor(A[0])
    report = failure(lambda a, b: Product.apply(a, b).tanh(), *args, check=dj.check_rules)
    assert (report.mistake.kind, report.fix.new) == ("swapped", "return g * b * a.cos(), g * a.sin()")
    Product.backward = staticmethod(report.fix.function)
    assert torch.autograd.gradcheck(Product.apply, [a.requires_grad_() for a in args])


def test_no_index_size_or_step_changes_and_the_users_data_is_not_written():
    received, data = set(), np.arange(4.0)

    def grad(x):
        share, step = 0.5, 0.25
        count = int(share * len(x))
        grid = np.arange(0, 1, step)
        out = data * 2
        out[0] = 1.0
        received.add((count, len(grid), f"{count}.npy"))
        return np.cos(x) * out * x[::-1] + share + step

    assert failure(opaque(lambda x: np.sum(np.tan(x / 9) * x[0])), grad, w, points=12).fix is None
    assert received == {(2, 4, "2.npy")} and np.array_equal(data, np.arange(4.0))


def test_what_is_only_logged_is_never_edited():
    seen = []

    def grad(x):
        seen.append(np.asarray(x).min())
        return 2 / x

    assert failure(lambda x: jnp.sum(jnp.log(x)), grad, abs(w), domain=dj.domains.interval(0.1, 9)).fix
    assert min(seen) >= 0.1


def test_no_trial_loops_for_ever_or_fills_the_memory():
    n = 20_000

    def grad(x):
        error, kept = 1.0, []
        while error > 0.2:
            error = error / 2
            kept.append(x * error)
        column = x[:, None]
        return (column * column)[:, 0] + np.sum(np.cos(column), axis=1) * kept[-1]

    with peak_below(n * n / 4):
        report = failure(lambda x: jnp.sum(jnp.tanh(x) * x[0]), grad, np.linspace(1, 2, n), points=6)
        assert report.fix is None


def test_other_threads_never_meet_an_edit():
    def grad(x):
        time.sleep(0)
        return np.sin(x)

    done, strays = threading.Event(), []

    def call():
        while not done.wait(1e-4):
            strays.extend([1] * (not np.array_equal(grad(w), np.sin(w))))

    (thread := threading.Thread(target=call)).start()
    try:
        assert failure(lambda x: jnp.sum(jnp.cos(x)), grad, w).fix
    finally:
        done.set()
        thread.join()
    assert not strays and sys.getprofile() is None


def test_a_helper_that_remembers_is_left_alone():
    @functools.cache
    def slope(x):
        return 3 * x

    assert failure(lambda x: x**2, lambda x: slope(float(x)), 1.5).fix
    assert slope(1.5) == 4.5 and slope(1.0) == 3


def test_an_edit_must_not_move_the_mistake_to_other_entries():
    signs = np.array([1.0, -1, 1, 1, -1, 1])

    def grad(z):
        margin = signs * z
        return np.where(margin > 20, -np.exp(-margin), signs * expit(-margin))

    fix = failure(lambda z: jnp.sum(jax.nn.log_sigmoid(signs * z)), grad, np.linspace(-1, 1.2, 6)).fix
    assert np.allclose(fix.function(21 * signs), signs * expit(-21), atol=0)


def test_without_source_or_with_another_on_disk_there_is_no_edit(tmp_path):
    f, file = lambda x: jnp.sum(jnp.sin(x)), tmp_path / "model.py"
    assert failure(f, eval("lambda x: 2 * np.cos(x)"), w).fix is None
    exec(compile(text := "def grad(x):\n    return 2 * np.cos(x)\n", str(file), "exec"), names := {"np": np})
    for changed in (text.replace("2 *", "3 *"), text.replace("2 *", "2 +"), "def grad(x):\n  (", text):
        file.write_text(changed)
        linecache.cache.pop(str(file), None)
        report = failure(f, names["grad"], w)
        assert report.mistake.kind == "scale" and (report.fix is not None) == (changed == text)


def test_a_pass_pays_nothing_and_a_seed_gives_one_answer(monkeypatch):
    f, wrong = opaque(lambda x: np.sum(x**3)), lambda x: x**2
    assert str(failure(f, wrong, w, seed=3)) == str(failure(f, wrong, w, seed=3))
    monkeypatch.setattr(search, "EditSearch", None)
    assert dj.check_grad(f, lambda x: 3 * x**2, w)


@pytest.mark.parametrize("seed", [4, 6])
def test_generated_programs_are_mended_truly(seed):
    program = generate(seed)
    assert is_right(failure(program.f, program.wrong, *program.args), program, seed)
