"""Standard errors of a fit."""

from derivjax.train.inference.summarise import summarise
from derivjax.train.inference.table import Summary

__all__ = ["Summary", "summarise"]
