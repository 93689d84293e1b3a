"""The verifier: whether a derivative is right, where it is wrong and what the mistake is. It knows no model."""

from derivjax.check import domains
from derivjax.check.backward import check_backward, tap
from derivjax.check.derivatives import check_grad, check_hessian, check_hvp, check_jacobian, check_jvp, check_vjp
from derivjax.check.interpreter import interpreted
from derivjax.check.report import DerivativeError, Mistake, Report
from derivjax.check.rules import check_rules
from derivjax.check.steps import check_steps

__all__ = [
    "DerivativeError",
    "Mistake",
    "Report",
    "check_backward",
    "check_grad",
    "check_hessian",
    "check_hvp",
    "check_jacobian",
    "check_jvp",
    "check_rules",
    "check_steps",
    "check_vjp",
    "domains",
    "interpreted",
    "tap",
]
