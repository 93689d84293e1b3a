import pytest

import derivjax as dj
from benchmarks.programs import generate

# The names here must come from the values alone. test_fixes.py and test_promises.py judge the edits of such programs.
pytestmark = pytest.mark.usefixtures("without_edits")


@pytest.mark.parametrize("seed", range(20))
def test_no_false_alarm_no_miss_and_no_wrong_name(seed):
    program = generate(seed)
    assert dj.check_grad(program.f, program.right, *program.args)
    report = dj.check_grad(program.f, program.wrong, *program.args, raise_exception=False)
    assert report.verdict == "fail"
    assert report.mistake.kind in program.kinds | ({"other"} if program.black_box else set())


def test_a_difference_that_is_excused_does_not_use_up_the_points_that_show_the_mistake():
    program = generate(14_000_468)
    report = dj.check_grad(program.f, program.wrong, *program.args, seed=14_000_468, raise_exception=False)
    assert report.verdict == "fail"
