"""After a check, what the user's functions can reach is as ordinary calls could have left it."""

import dataclasses
import functools
import importlib.util
import queue
import sqlite3
import subprocess
import sys
import threading
import types
import weakref
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.core import Tracer

import derivjax as dj
from derivjax.check.fixes import undoing
from derivjax.check.state import reach
from derivjax.check.state.reach import Reach
from derivjax.check.state.snapshot import Snapshot
from tests.check.helpers import X, failure, w, y

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")


@dataclasses.dataclass(slots=True)
class Slotted:
    value: object = None


def holders():
    """Pairs of functions that keep a value and give it back, one for each kind of place."""
    record, slotted, table, items, cell = types.SimpleNamespace(value=None), Slotted(), {}, [], None

    class Shared:
        value = None

    def in_a_cell(value):
        nonlocal cell
        cell = value

    def in_a_global(value):
        global kept
        kept = value

    def in_a_default(value, box=[None]):  # noqa: B006
        box[0] = value

    def in_a_module(value):
        import harmless_notebook

        harmless_notebook.value = value

    def sink(received):
        while True:
            received.append((yield))

    appended, sent, boxes = [], [], np.empty(2, object)
    local, weak = threading.local(), weakref.WeakKeyDictionary()
    next(generator := sink(sent))
    notebook = sys.modules["harmless_notebook"] = types.ModuleType("harmless_notebook")

    return {
        "bound method": (appended.append, lambda: appended[-1]),
        "generator": (generator.send, lambda: sent[-1]),
        "object array": (lambda a: boxes.__setitem__(0, a), lambda: boxes[0]),
        "thread": (lambda a: setattr(local, "value", a), lambda: local.value),
        "weak dict": (lambda a: weak.__setitem__(Shared, a), lambda: weak[Shared]),
        "imported": (in_a_module, lambda: notebook.value),
        "attribute": (lambda a: setattr(record, "value", a), lambda: record.value),
        "slot": (lambda a: setattr(slotted, "value", a), lambda: slotted.value),
        "class": (lambda a: setattr(Shared, "value", a), lambda: Shared.value),
        "dict": (lambda a: table.update(value=(a,)), lambda: table["value"][0]),
        "list": (lambda a: items.append(a), lambda: items[-1]),
        "cell": (in_a_cell, lambda: cell),
        "global": (in_a_global, lambda: globals()["kept"]),
        "default": (in_a_default, lambda: in_a_default.__defaults__[0][0]),
    }


@pytest.mark.parametrize("place", holders())
def test_no_tracer_and_no_float64_stays(place):
    keep, kept = holders()[place]

    def f(x):
        keep(value := jnp.sum(jnp.sin(x)))
        return value

    assert dj.check_grad(f, np.cos, w, points=4).resolution < 1e-10
    assert not isinstance(kept(), Tracer) and kept().dtype == np.float32


@pytest.mark.parametrize("cache", [functools.cache, functools.lru_cache(50)])
def test_a_cache_keeps_its_results_and_gains_no_tracer(cache):
    @cache
    def ramp(n):
        return jnp.arange(1.0, n + 1)

    earlier = ramp(30)
    assert "sizes" in str(dj.check_op(lambda x: x**2 * ramp(x.shape[-1]), jnp.asarray(w), points=4))
    assert ramp(30) is earlier
    assert all(not isinstance(ramp(n), Tracer) and ramp(n).dtype == np.float32 for n in (2, 4, 5, 17))


def test_a_bounded_cache_still_works_after_it_has_lost_entries():
    square = functools.lru_cache(3)(lambda n: [n * n])
    square(1)
    snapshot = Snapshot(Reach([square]))
    for turn in range(20):
        assert [square(n) for n in range(turn % 5)] == [[n * n] for n in range(turn % 5)]
        snapshot.restore()
        assert square.cache_info().currsize <= 1


@pytest.mark.parametrize("check", [dj.check_op, dj.check_rules])
def test_no_tracer_stays_from_a_rule(check):
    seen = []
    sine = jax.custom_vjp(lambda x: jnp.sin(x))
    sine.defvjp(lambda x: (seen.append(x) or sine(x), x), lambda x, g: (seen.append(g) or g * jnp.cos(x),))
    assert check(lambda x: seen.append(x) or sine(x), jnp.asarray(w), points=4)
    assert not any(isinstance(value, Tracer) for value in seen)


def test_a_cache_keeps_no_random_numbers_of_another_width():
    draw = functools.cache(lambda: jax.random.normal(jax.random.key(0), (4,)))
    assert dj.check_grad(lambda x: jnp.sum(x * draw()), lambda x: draw(), w, points=4)
    assert np.array_equal(draw(), draw.__wrapped__())


def test_no_edited_value_stays():
    class Model:
        def __init__(self):
            self.y, self.scale, self.work, self.log = y.copy(), 0.5, np.zeros(len(y)), []

        def loss(self, w):
            return self.scale * np.sum((X @ w - self.y) ** 2)

        def grad(self, w):
            self.y = self.y.reshape(-1)
            self.scale = float(self.scale)
            np.subtract(X @ w, self.y, out=self.work)
            self.work[:] = self.work * 1
            result = X.T @ self.work
            self.log.append((w, self.work.copy(), result))
            return result * self.scale

    model = Model()
    assert failure(model.loss, model.grad, w).fix
    assert np.array_equal(model.y, y) and model.scale == 0.5 and np.array_equal(model.work, model.log[-1][1])
    assert all(np.array_equal(r, X @ w - y) and np.array_equal(g, X.T @ r) for w, r, g in model.log)


def test_an_interrupted_search_is_undone():
    state = types.SimpleNamespace(y=y.copy())

    def grad(w):
        state.y = state.y * 1
        if not (state.y == y).all():
            raise KeyboardInterrupt
        return X.T @ (X @ w - state.y) * np.cos(w)

    with pytest.raises(KeyboardInterrupt):
        dj.check_grad(lambda w: np.sum((X @ w - state.y) ** 2), grad, w)
    assert np.array_equal(state.y, y)


def test_a_write_that_cannot_be_undone_stops_the_search(tmp_path, request):
    sent, records = queue.SimpleQueue(), np.zeros(1, [("g", object)])

    def saves(x):
        np.save(tmp_path / "last.npy", g := 3 * x)
        return g

    def sends(x):
        sent.put(g := 3 * x)
        return g

    def keeps(x):
        g = 3 * x
        records[0] = (g,)
        return g

    def sends_from_a_lambda(x):
        return (lambda g: sent.put(g) or g)(3 * x)

    def inserts(x):
        g = 3 * x
        cursor = database.execute("insert into gradients values (?)", [g[0]])
        return g if cursor.rowcount else None

    def assigns_a_column(x):
        frame.g = 3 * x
        return 3 * x

    def saves_now_and_then(x):
        g = 3 * x
        if np.isnan(x).any():
            np.save(tmp_path / "checkpoint.npy", g)
        return g

    frame, database = pd.DataFrame({"g": w}), sqlite3.connect(":memory:")
    request.addfinalizer(database.close)
    database.execute("create table gradients (first)")
    for grad in (saves, sends, keeps, sends_from_a_lambda, inserts, assigns_a_column, saves_now_and_then):
        report = failure(lambda x: np.sum(x**2), grad, w, points=6)
        assert report.fix is None and "could not be undone" in report.unchecked[0]


def test_no_tracer_stays_in_a_mock():
    logger = mock.Mock()
    dj.check_grad(lambda x: [logger.info(value := jnp.sum(jnp.sin(x))), value][1], np.cos, w, points=4)
    logged = [call.args[0] for call in logger.info.call_args_list]
    assert logged and not any(isinstance(value, Tracer) for value in logged)


def test_no_tracer_is_put_on_a_queue():
    sent = queue.Queue()
    report = dj.check_grad(lambda x: sent.put(value := jnp.sum(jnp.sin(x))) or value, np.cos, w, points=4)
    assert "can reach a queue" in str(report)
    assert not any(isinstance(value, Tracer) for value in sent.queue)


def test_no_edited_value_stays_in_an_array_of_objects():
    batches = np.empty(1, object)
    batches[0] = y.copy()

    def grad(w):
        batches[0] = batches[0].ravel()
        return X.T @ (X @ w - batches[0])

    assert failure(lambda w: np.sum((X @ w - batches[0]) ** 2), grad, w).fix
    assert np.array_equal(batches[0], y)


def test_no_edited_value_is_written_to_a_mapped_file(tmp_path):
    targets = np.memmap(tmp_path / "y.bin", float, "w+", shape=y.shape)
    targets[:] = y

    def grad(w):
        targets[:] = np.nan_to_num(targets)
        return X.T @ (X @ w - targets)

    report = failure(lambda w: np.sum((X @ w - targets) ** 2), grad, w, points=6)
    assert report.fix is None and "memory-mapped" in report.unchecked[0]


@needs_torch
def test_no_edited_value_stays_in_an_attribute_of_a_tensor():
    import torch

    weight = torch.tensor(y)
    weight.master = torch.tensor(y)

    def grad(w):
        weight.master = weight.master.clone()
        return torch.tensor(X).T @ (torch.tensor(X) @ w - weight.master)

    assert failure(lambda w: ((torch.tensor(X) @ w - weight.master) ** 2).sum(), grad, torch.tensor(w)).fix
    assert np.array_equal(weight.master, y)


def test_too_much_state_is_neither_traced_nor_edited(monkeypatch):
    rows = [[a] for a in X.ravel()]
    f, grad = lambda x: jnp.sum(x**2) + 0 * len(rows), lambda x: x + 0 * X[0]
    monkeypatch.setattr(undoing, "MOST_BYTES", X.nbytes - 1)
    assert "too much to put back" in failure(f, grad, w, points=6).unchecked[0]
    monkeypatch.setattr(reach, "MOST_OBJECTS", len(rows))
    assert "too many objects" in str(dj.check_grad(f, lambda x: 2 * x, w, points=6))


def test_settings_are_not_moved_under_another_thread():
    scale, done = 3.0, threading.Event()

    def work():
        done.wait()

    (thread := threading.Thread(target=work)).start()
    try:
        report = failure(lambda x: scale * np.sum(np.sin(x)), lambda x: np.cos(x), w, points=6)
    finally:
        done.set()
        thread.join()
    assert report.fix is None and "another thread" in report.unchecked[0]


@needs_torch
@pytest.mark.parametrize("way", ["module", "forward", "lambda", "rules", "numpy"])
def test_a_modules_parameters_and_buffers_are_unchanged(way):
    import torch

    class Restless(torch.nn.BatchNorm1d):
        def __init__(self):
            super().__init__(4, dtype=torch.float64)
            self.average = torch.nn.Parameter(torch.zeros(4, dtype=torch.float64), requires_grad=False)

        def forward(self, x):
            self.average.data.add_(x.detach().mean(0))
            self.weight.data.clamp_(max=0.5)
            return super().forward(x)

    module, x = Restless(), torch.tensor(X)
    before = {name: (tensor, tensor.clone()) for name, tensor in module.state_dict(keep_vars=True).items()}
    if way == "rules":
        assert dj.check_rules(module.forward, x, raise_exception=False).verdict == "inconclusive"
    elif way == "numpy":
        f = lambda x: module(torch.tensor(x)).sum().item() * 0 + x.sum()
        assert dj.check_grad(f, np.ones_like, X, points=4)
    else:
        op = {"module": module, "forward": module.forward, "lambda": lambda x: module.forward(x)}[way]
        dj.check_op(op, x, vary=False, points=4, raise_exception=False)
    for name, tensor in module.state_dict(keep_vars=True).items():
        assert tensor is before[name][0] and torch.equal(tensor, before[name][1]) and tensor.grad is None


@needs_torch
def test_a_lazy_module_is_set_up_as_a_call_would():
    import torch

    used, unused = torch.nn.LazyLinear(2), torch.nn.LazyLinear(2)
    assert dj.check_op(lambda x: used(x) if len(x) else unused(x), torch.ones(3, 4), vary=False, points=4)
    assert used.in_features == 4 and unused.has_uninitialized_params()


@needs_torch
def test_no_widened_tensor_stays_in_a_cache():
    import torch

    ramp = functools.cache(lambda n: torch.arange(n).float())
    assert dj.check_grad(lambda x: x @ ramp(4), lambda x: ramp(4) + 0 * x, torch.ones(4), points=4)
    assert ramp(4).dtype == torch.float32


@needs_torch
def test_an_operation_that_writes_to_its_argument_is_reported():
    import torch

    def op(x, total):
        total += x.detach()
        return x.sin()

    report = dj.check_op(op, torch.tensor(w), torch.zeros(4), argnums=0, vary=False, points=4)
    assert [finding.partition(".")[0] for finding in report.findings] == ["op overwrites its argument total"]


@needs_torch
def test_a_module_that_sets_its_parameter_on_its_first_call_passes_with_a_note():
    import torch

    class Centred(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.shift, self.is_set = torch.nn.Parameter(torch.zeros(4)), False

        def forward(self, x):
            if not self.is_set:
                self.shift.data.copy_(x.detach().mean(0))
                self.is_set = True
            return (x - self.shift).sin()

    module = Centred()
    report = dj.check_op(module, torch.linspace(-1, 2, 12).reshape(3, 4), points=6)
    assert any(finding.startswith("Centred overwrites its parameter shift.") for finding in report.findings)
    assert not module.is_set and not module.shift.any()


@needs_torch
def test_no_invalid_sparse_matrix_reaches_a_kernel():
    code = """if True:
        import torch, derivjax as dj
        offsets, columns = torch.tensor([0, 1, 3, 4, 6]), torch.tensor([3, 0, 2, 1, 0, 3])
        values, x = torch.linspace(1, 2, 6), torch.linspace(-1, 1, 12).reshape(4, 3)
        given = lambda v, x, offsets, columns: torch.sparse_csr_tensor(offsets, columns, v, (len(x), len(x))) @ x
        print(dj.check_op(given, values, x, offsets, columns, points=4, raise_exception=False).unchecked)
        dj.check_op(lambda v, x: given(v, x, offsets, columns), values, x, points=4, raise_exception=False)
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0 and "the indices of a sparse matrix are not resized" in done.stdout
