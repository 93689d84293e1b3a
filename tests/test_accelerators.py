"""The checks in `devices/`, on stand-ins, and the command that runs that folder on real hardware."""

import importlib.util

import pytest

from benchmarks import accelerator

FOLDER = accelerator.ROOT / "tests" / "devices"


@pytest.mark.parametrize("names", [["test_jax.py"], ["test_torch_operators.py", "test_torch_mock_kernels.py"]])
def test_checks_on_a_device(names):
    if "torch" in names[0] and not importlib.util.find_spec("torch"):
        pytest.skip("could not import torch")
    part = accelerator.run(["-m", "pytest", "-n0", "-q", "-p", "no:cacheprovider", *(FOLDER / n for n in names)], 900)
    assert not part.ending, part.output
    if " passed" not in part.output:
        pytest.skip("this PyTorch cannot host the stand-in device")


def test_a_part_that_hangs_or_crashes_keeps_its_output():
    assert accelerator.run(["-c", "print(1); import time; time.sleep(60)"], 2) == ("1\n", "", "ran out of time")
    assert accelerator.run(["-c", "print(1); exit(3)"], 60) == ("1\n", "", "exited with 3")


def test_the_report_is_written_and_a_failure_sets_the_status(tmp_path, monkeypatch):
    for is_good in (True, False):
        monkeypatch.setattr(accelerator, "parts", lambda scale, is_good=is_good: [("a", is_good), ("b", True)])
        assert accelerator.main(["--out", str(tmp_path / "report.md")]) == int(not is_good)
        assert (tmp_path / "report.md").read_text() == "a\n\nb\n\n"
