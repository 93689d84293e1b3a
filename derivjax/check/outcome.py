"""What became of a claim at one point."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from derivjax.check.kinks import Violation
from derivjax.check.layout import Mismatch
from derivjax.check.slopes import Reading
from derivjax.check.space import Point

Status = Literal["agrees", "differs", "nonfinite", "misshapen", "skipped"]
Remark = Literal["kink", "autodiff", "overflow", "singular", "declined"]


@dataclass
class Outcome:
    point: Point
    status: Status
    claim: np.ndarray
    truth: np.ndarray | None = None  # entry by entry, where a witness gave it; NaN where it did not
    tolerance: np.ndarray | None = None
    measured: bool = False  # whether `tolerance` is all that this point would have forgiven
    remark: Remark | None = None
    reading: Reading | None = None
    violation: Violation | None = None
    mismatch: Mismatch | None = None
    raised: str | None = None
    unit: float = 0.0
    own: np.ndarray | None = None  # the part of `tolerance` that is not the second witness's error

    @property
    def fails(self) -> bool:
        return self.status in ("differs", "nonfinite", "misshapen")

    @property
    def excess(self) -> np.ndarray:
        """Each entry's error over its tolerance; 0 where it is not known."""
        if self.truth is None or self.tolerance is None:
            return np.zeros(self.claim.shape)
        return np.nan_to_num(abs(self.claim - self.truth) / self.tolerance)
