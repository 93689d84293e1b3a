"""Finds the line of the user's code that asked PyTorch for an operation."""

import os
import pathlib
import sys
from typing import Any

import torch

from derivjax import recording
from derivjax.check.frontends.operation import Source

_PYTORCH = os.path.dirname(torch.__file__) + os.sep
NOT_THE_USERS = (_PYTORCH, str(pathlib.Path(__file__).parents[2]) + os.sep)
_PASSED_THROUGH = (_PYTORCH, os.path.dirname(recording.__file__) + os.sep)


def users_line() -> Source | None:
    """For use inside a `TorchFunctionMode`. None if a check has called PyTorch itself."""
    frame: Any = sys._getframe(1)
    while frame and frame.f_code.co_name != "__torch_function__":
        frame = frame.f_back
    while frame and (
        frame.f_code.co_name == "__torch_function__" or frame.f_code.co_filename.startswith(_PASSED_THROUGH)
    ):
        frame = frame.f_back
    if frame is None or frame.f_code.co_filename.startswith(NOT_THE_USERS):
        return None
    return frame.f_code.co_filename, frame.f_lineno
