"""Refuses a PyTorch that lacks what `internals.py` needs. An error from the middle of a check could be taken for the
user's."""

import pkgutil
from collections.abc import Iterable

import torch

OLDEST = "2.8"


def require_support(names: Iterable[str]) -> None:
    """Raises ImportError. The names are paths from `torch`."""
    if torch.__version__ < OLDEST:  # PyTorch compares these as versions
        raise ImportError(f"derivjax needs PyTorch {OLDEST} or later; this is {torch.__version__}.")
    for name in names:
        try:
            pkgutil.resolve_name(f"torch.{name}")
        except (ImportError, AttributeError):
            raise ImportError(
                f"derivjax does not support PyTorch {torch.__version__}, which has no torch.{name}. "
                "Upgrade derivjax, or install an earlier PyTorch."
            ) from None
