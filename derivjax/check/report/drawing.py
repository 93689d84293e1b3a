"""The figure of a report."""

import textwrap
from typing import Any

import numpy as np

from derivjax.check.report import Picture

try:
    from matplotlib import pyplot
except ImportError as error:
    raise ImportError("Report.plot needs matplotlib, which derivjax's `plot` extra installs.") from error


def draw(picture: Picture, title: str) -> Any:
    has_remainder = bool(picture.steps.size)
    figure, axes = pyplot.subplots(
        1, 1 + has_remainder, figsize=(9.5 if has_remainder else 5.5, 4.2), layout="constrained", squeeze=False
    )
    figure.suptitle(textwrap.fill(title, 90 if has_remainder else 50), parse_math=False, usetex=False)
    _values(axes[0, 0], picture)
    if has_remainder:
        _remainder(axes[0, 1], picture)
    return figure


def _values(ax: Any, picture: Picture) -> None:
    ax.axline((0, 0), slope=1, color="0.6", linewidth=1, label="hand = true")
    for chosen, colour, marker, label in ((~picture.wrong, "C0", "o", "agrees"), (picture.wrong, "C3", "X", "differs")):
        if chosen.any():
            ax.scatter(picture.true[chosen], picture.hand[chosen], s=28, color=colour, marker=marker, label=label)
    ax.set(xlabel="true value", ylabel="hand value", title="Entry by entry")
    ax.legend()


def _remainder(ax: Any, picture: Picture) -> None:
    steps, remainders = picture.steps, np.where(picture.remainders > 0, picture.remainders, np.nan)
    ax.set(xlabel="step", ylabel="what the expansion misses", title="Taylor remainder")
    if np.isnan(remainders).all():
        ax.text(0.5, 0.5, "0 at every step", ha="center", transform=ax.transAxes)
        return
    ax.loglog(steps, remainders, "o-", label="with the hand derivative")
    first = int(np.argmin(np.isnan(remainders)))
    for power, dashes, meaning in ((picture.order, ":", "wrong"), (picture.order + 1, "--", "right")):
        guide = remainders[first] * (steps / steps[first]) ** power
        ax.loglog(steps, guide, dashes, color="0.5", label=f"slope {power}: {meaning}")
    ax.legend()
