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


@pytest.mark.parametrize(
    ("number", "seed"),
    [
        pytest.param(1086, 8, id="one that float32 makes among saturated values"),
        pytest.param(131, 131, id="a max whose first entry takes the whole slope where other kinks meet"),
    ],
)
def test_a_tie_is_no_mistake(number, seed):
    program = generate(number)
    assert dj.check_grad(program.f, program.right, *program.args, seed=seed)
