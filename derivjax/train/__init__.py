"""Fitting: validation, solvers, compiled loops and results."""

from derivjax.train.descent import DivergenceError
from derivjax.train.fit import ConvergenceWarning, fit
from derivjax.train.inference import Summary
from derivjax.train.result import Result, load

__all__ = ["ConvergenceWarning", "DivergenceError", "Result", "Summary", "fit", "load"]
