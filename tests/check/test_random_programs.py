import pytest

import derivjax as dj
from benchmarks.programs import generate


@pytest.mark.parametrize("seed", [*range(20), 185, 289, 432, 501, 774, 1086, 1727])
def test_no_false_alarm_no_miss_and_no_wrong_name(seed):
    program = generate(seed)
    assert dj.check_grad(program.f, program.right, *program.args)
    report = dj.check_grad(program.f, program.wrong, *program.args, raise_exception=False)
    assert report.verdict == "fail"
    assert report.mistake.kind in program.kinds | ({"other"} if program.black_box else set())


def test_a_tie_that_float32_makes_among_saturated_values_is_no_mistake():
    program = generate(1086)
    assert dj.check_grad(program.f, program.right, *program.args, seed=8)


def test_the_first_of_a_tied_max_may_take_its_whole_slope_where_other_kinks_meet():
    program = generate(131)
    assert dj.check_grad(program.f, program.right, *program.args, seed=131)
