"""Check hand-derived gradients, in code or in written mathematics, and train classic models with them.

Names are imported on first use: pytest loads this package on every run for its plugin, and must not pay for JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from derivjax import kernels, models, train
    from derivjax.check import (
        DerivativeError,
        Mistake,
        Report,
        check_backward,
        check_grad,
        check_hessian,
        check_hvp,
        check_jacobian,
        check_jvp,
        check_op,
        check_rules,
        check_steps,
        check_vjp,
        domains,
        tap,
    )
    from derivjax.models import Affine, Loss, Model, check_model, with_grad
    from derivjax.notes import check_notes, load_notes
    from derivjax.recording import record
    from derivjax.timing import benchmark
    from derivjax.train import Result, fit, load

__all__ = [
    "Affine",
    "DerivativeError",
    "Loss",
    "Mistake",
    "Model",
    "Report",
    "Result",
    "benchmark",
    "check_backward",
    "check_grad",
    "check_hessian",
    "check_hvp",
    "check_jacobian",
    "check_jvp",
    "check_model",
    "check_notes",
    "check_op",
    "check_rules",
    "check_steps",
    "check_vjp",
    "domains",
    "fit",
    "kernels",
    "load",
    "load_notes",
    "models",
    "record",
    "tap",
    "train",
    "with_grad",
]

_SUBMODULES = ("check", "kernels", "models", "notes", "plot", "sklearn", "train")
_HOMES = {  # every other public name lives in derivjax.check
    **dict.fromkeys(("Affine", "Loss", "Model", "check_model", "with_grad"), "models"),
    **dict.fromkeys(("Result", "fit", "load"), "train"),
    **dict.fromkeys(("check_notes", "load_notes"), "notes"),
    "benchmark": "timing",
    "record": "recording",
}


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"derivjax.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'derivjax' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"derivjax.{_HOMES.get(name, 'check')}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
