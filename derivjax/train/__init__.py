"""Fitting: validation, solvers, compiled loops and results."""

from derivjax.train.fit import ConvergenceWarning, fit
from derivjax.train.result import Result

__all__ = ["ConvergenceWarning", "Result", "fit"]
