"""Each script in examples/ runs, and shows what it says it shows."""

import pathlib
import runpy
import types

import matplotlib
import numpy as np
import pytest
import statsmodels.api as sm
from matplotlib import pyplot
from numpy.testing import assert_allclose

matplotlib.use("agg")

EXAMPLES = pathlib.Path(__file__).parents[1] / "examples"


@pytest.fixture
def script(request, tmp_path, monkeypatch):
    """The names that examples/NAME.py defines, for the test called test_NAME."""
    name = request.node.name.removeprefix("test_")
    if "import torch" in (EXAMPLES / f"{name}.py").read_text(encoding="utf-8"):
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    names = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    pyplot.close("all")
    assert (tmp_path / f"{name}.png").exists() == ("figure" in names)
    return types.SimpleNamespace(**names)


def test_every_example_has_a_test_and_a_place_in_the_docs():
    page = (EXAMPLES.parent / "docs" / "examples.md").read_text(encoding="utf-8")
    for path in EXAMPLES.glob("*.py"):
        assert f"test_{path.stem}" in globals()
        assert f"examples/{path.name}" in page


def test_descent(script):
    turns = lambda path: np.count_nonzero(np.diff(np.sign(np.diff(path[:, 1]))))
    (small, large), (crawl, zigzag) = script.results.values(), script.paths.values()
    assert turns(crawl) <= 1
    assert turns(zigzag) > 10
    assert small.losses[-1] > 2 * script.best.losses[-1]
    assert_allclose(large.losses[-1], script.best.losses[-1], rtol=1e-2)


def test_normal_equation(script):
    assert script.rank == 4
    for theta in (script.theta, script.other):
        assert_allclose(script.design @ theta, [460, 232, 315, 178], rtol=1e-9)
    assert_allclose(script.theta[1:] @ script.unseen[1:], 0, atol=1e-8)  # no other solution has smaller weights


def test_convexity(script):
    midpoint_gap = lambda curve: (curve[:-20] + curve[20:]) / 2 - curve[10:-10]
    assert midpoint_gap(script.curves["Squared error"]).min() < -1e-3
    assert midpoint_gap(script.curves["Log loss"]).min() > 0
    assert np.ptp(script.ends["Squared error"]) > 3
    assert np.ptp(script.ends["Log loss"]) < 1e-6


def test_quartic(script):
    assert np.abs(script.free.params.weights[2:]).min() > 0.5
    assert np.abs(script.tamed.params.weights[2:]).max() < 1e-3
    assert_allclose(script.tamed.params.weights[1::-1], np.polyfit(script.x, script.y, 2)[:2], atol=1e-2)
    assert (np.diff(script.training) > 0).all()
    assert min(script.unseen[0], script.unseen[-1]) > 3 * script.unseen.min()


def test_l1_and_l2(script):
    assert np.count_nonzero(script.lasso.params.weights) == 4
    assert np.count_nonzero(script.ridge.params.weights) == 10


def test_gates(script):
    assert_allclose(script.line.predict_proba(script.inputs), 0.5, atol=1e-6)
    assert script.learned.predict(script.inputs).tolist() == [0, 1, 1, 0]


def test_digits(script):
    assert script.accuracy >= 0.95


def test_kernel_trick(script):
    assert script.dimensions == [17, 153, 969, 4845, 20349]
    assert max(script.differences) < 1e-5


def test_svm_kernels(script):
    assert script.accuracy["Linear"] < 0.9
    assert min(script.accuracy["Polynomial"], script.accuracy["Gaussian"]) > 0.97


def test_own_loss(script):
    assert (script.caught.verdict, script.caught.mistake.kind) == ("fail", "term")
    assert script.robust.converged
    assert abs(script.robust.params["w"][1] - 2) < 0.1
    assert abs(script.plain.params.weights[1] - 2) > 0.5


def test_negative_binomial(script):
    assert script.notes.verdict == "pass"
    design = np.column_stack([script.dose, np.ones(len(script.dose))])
    peer = sm.NegativeBinomial(script.y, design, exposure=script.days).fit([0, 0, 0.5], method="newton", disp=0)
    log_alpha, log_alpha_error = np.log(peer.params[-1]), peer.bse[-1] / peer.params[-1]  # its alpha is 1 / r
    assert script.table.names == ("bias", "dose", "s")
    assert_allclose(script.table.estimates, [peer.params[1], peer.params[0], -log_alpha], rtol=1e-5)
    assert_allclose(script.table.standard_errors, [peer.bse[1], peer.bse[0], log_alpha_error], rtol=1e-4)
    assert script.poisson.standard_errors[0] < 0.6 * script.table.standard_errors[1]


def test_blocked_attention(script):
    assert script.gradcheck_passes
    assert script.caught.mistake.kind == "size"
    assert "above 8 and not a multiple of 8" in script.caught.headline
    assert script.mended
