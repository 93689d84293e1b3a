"""The benchmark's bookkeeping. No time is asserted, and CI runs the whole of it with --quick."""

import json

import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks import __main__ as command
from benchmarks import derivatives, fits, habits, intervals, problems, results, soundness
from benchmarks.rows import OURS, Row
from derivjax.models.catalog import MODELS


def test_every_model_in_the_table_is_fitted_against_a_peer():
    kind = lambda model: (type(model), getattr(model, "output", None))
    fitted = [build(0) for build in (problems.LINEAR | problems.NONLINEAR).values()]
    tabled = [draw(np.random.default_rng(0), 2) for draw in MODELS.values()]
    assert {kind(problem.model) for problem in fitted if problem.peers} == set(map(kind, tabled))


def test_a_wrong_derivative_is_marked():
    for hand, accurate in ((lambda x: 2 * x, True), (lambda x: 2.01 * x, False)):
        ours, _ = derivatives.duel("square", hand, lambda x: x + x, (jnp.ones(3),), scale=0)
        assert ours.accurate == accurate


def test_a_peer_gets_the_loosest_tolerance_that_is_as_accurate():
    problem = problems.logistic(0, columns=5)
    result = problem.fit()
    goal = fits.loss(problem, result.model, result.params) * (1 + problem.tolerance)
    attempts = list(fits.tighten(problem.peers[0], problem))
    accurate = [attempt.settings for attempt in attempts if attempt.loss <= goal]
    assert 1 < len(accurate) < len(attempts)
    assert fits.best_of(problem.peers[:1], problem, goal)[1].settings == accurate[0]
    assert fits.best_of(problem.peers[:1], problem, goal=0)[1].loss == min(attempt.loss for attempt in attempts)


def test_sections_add_up_and_only_our_own_inaccuracy_fails(tmp_path, monkeypatch, capsys):
    def section(*rows):
        def run(scale):
            """A caption."""
            return rows

        return run

    good, bad = Row("A", OURS, 0.002, 0.0), Row("B", OURS, 1.0, 0.0, error=0.5, accurate=False)
    peer = Row("A", "glum", 0.001, 0.0001, error=0.1, accurate=False)
    monkeypatch.setattr(command, "SECTIONS", {"good": section(good, peer), "bad": section(bad)})
    assert command.main(["good", "--out", str(tmp_path)]) == 0
    assert command.main(["bad", "--out", str(tmp_path)]) == 1
    assert "Not accurate enough in bad: B" in capsys.readouterr().out

    stored = json.loads((tmp_path / "results.json").read_text(encoding="utf-8"))
    assert list(stored["sections"]) == ["good", "bad"]
    assert {"processor", "cores", "device", "jax", "scikit-learn"} <= stored["environment"].keys()
    tables = (tmp_path / "results.md").read_text(encoding="utf-8")
    assert "| glum | 1 ms ± 5% | 0.50 | - | - | 1e-01 (too large) |" in tables
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")
    assert results.earlier(tmp_path, stored["environment"] | {"jax": "another"}) == {}
    with pytest.raises(SystemExit):
        command.main(["neither"])


def test_the_simulation_of_intervals_fails_those_that_are_too_narrow(monkeypatch, capsys):
    cases = {name: case._replace(holds=True) for name, case in intervals.CASES.items() if "overdispersed" in name}
    monkeypatch.setattr(intervals, "CASES", cases)
    assert intervals.main(["--runs", "100"]) == 1
    assert capsys.readouterr().out.splitlines()[4:] == ["The coverage is wrong: Poisson, overdispersed"]


def test_the_judge_of_harm_sees_a_logged_value_that_the_function_does_not_return():
    program = habits.generate(0)
    built = habits.build(program.design, program.right, program.given, "tampered.py")
    before = soundness.fingerprint(built.namespace, "tampered")
    point = habits.draw_parameters(np.random.default_rng(0), len(program.example["w"]))
    built.f(program.placed(point), *built.args)
    assert soundness.harm(program, program.right, built, before) is None

    name, args, value = built.namespace["log"][0]
    built.namespace["log"][:] = [(name, args, -value)]
    assert "its log holds" in soundness.harm(program, program.right, built, before)
