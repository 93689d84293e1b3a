"""The verifier: whether a derivative is right, where it is wrong and what the mistake is. It knows no model.

A function in `api` states a `Spec`, and `checker.check` does the rest: `engine` gathers evidence and decides, `explain`
finds the mistake, and `render` writes the report. docs/architecture.md follows one call through them.
"""

from derivjax.check.api.backward import check_backward, tap
from derivjax.check.api.derivatives import check_grad, check_hessian, check_hvp, check_jacobian, check_jvp, check_vjp
from derivjax.check.api.op import check_op
from derivjax.check.api.rules import check_rules
from derivjax.check.api.steps import check_steps
from derivjax.check.jaxpr.interpreter import interpreted
from derivjax.check.problem import domains
from derivjax.check.report import DerivativeError, Mistake, Report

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
    "check_op",
    "check_rules",
    "check_steps",
    "check_vjp",
    "domains",
    "interpreted",
    "tap",
]
