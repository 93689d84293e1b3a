"""The verifier."""
from derivjax.check import domains
from derivjax.check.interpreter import interpreted
