"""Estimates with their covariance, and the table that they print as."""

import dataclasses
import textwrap

import numpy as np
import scipy.special

from derivjax.text import printable

_LEVEL = 0.95


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """What `Result.summary` returns. Its p parameters are in the order of `ravel_pytree(result.params)`."""

    names: tuple[str, ...]
    estimates: np.ndarray  # (p,)
    covariance: np.ndarray  # (p, p)
    degrees_of_freedom: float | None  # of Student's t, where the noise was estimated too. None: the normal distribution
    notes: tuple[str, ...]  # what the figures assume

    @property
    def standard_errors(self) -> np.ndarray:
        return np.sqrt(self.covariance.diagonal())

    @property
    def statistics(self) -> np.ndarray:
        """z or t: each estimate over its standard error. It is NaN for a parameter that is held at 0."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.estimates / self.standard_errors

    @property
    def p_values(self) -> np.ndarray:
        """Of the two-sided test that a parameter is 0."""
        if self.degrees_of_freedom is None:
            return 2 * scipy.special.ndtr(-abs(self.statistics))
        return 2 * scipy.special.stdtr(self.degrees_of_freedom, -abs(self.statistics))

    @property
    def intervals(self) -> np.ndarray:
        """The lower and upper ends (p, 2) of each 95% confidence interval."""
        if self.degrees_of_freedom is None:
            quantile = scipy.special.ndtri((1 + _LEVEL) / 2)
        else:
            quantile = scipy.special.stdtrit(self.degrees_of_freedom, (1 + _LEVEL) / 2)
        margin = quantile * self.standard_errors
        return np.column_stack([self.estimates - margin, self.estimates + margin])

    def __repr__(self) -> str:
        statistic = "z" if self.degrees_of_freedom is None else "t"
        rows = [["", "estimate", "std. error", statistic, "p", "2.5%", "97.5%"]]
        columns = self.names, self.estimates, self.standard_errors, self.statistics, self.p_values, self.intervals
        for name, estimate, error, ratio, p, (low, high) in zip(*columns):
            label = printable(name).replace("\n", r"\n")
            if np.isnan(ratio):
                rows.append([label, "0", "0", "", "", "", ""])
            else:
                shown_p = "<0.001" if p < 0.001 else f"{p:.3f}"
                rows.append(
                    [label, f"{estimate:.5g}", f"{error:.4g}", f"{ratio:.2f}", shown_p, f"{low:.4g}", f"{high:.4g}"]
                )
        widths = [max(map(len, column)) for column in zip(*rows)]
        lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows]
        return "\n".join([*lines, "", *(textwrap.fill(note, 100) for note in self.notes)])
