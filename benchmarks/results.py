"""The results as JSON, as Markdown tables and as a plot, with the machine and the versions that gave them."""

import contextlib
import importlib.metadata
import itertools
import json
import os
import pathlib
import platform
import re

import jax
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from benchmarks.rows import OURS, Row
from derivjax.timing import format_bytes, format_seconds

PACKAGES = "derivjax jax jaxlib numpy scipy optax scikit-learn scikit-learn-intelex glum skglm statsmodels".split()
COLOURS = {"autodiff": "C0", "scikit-learn": "C1", "intelex": "C2", "glum": "C4", "skglm": "C5", "one read": "0.3"}
COLOURS |= {"statsmodels": "C6", "SciPy with jit": "C9"}


def environment(scale):
    versions = {"Python": platform.python_version()}
    for package in PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    cpuinfo = pathlib.Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return {
        "processor": named[1] if named else platform.processor(),
        "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
        "device": jax.devices()[0].device_kind,
        "scale": scale,
        **versions,
    }


def earlier(folder, setting):
    """The sections that earlier runs left in `folder`, if they ran on the same machine, versions and scale."""
    path = folder / "results.json"
    stored = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    sections = stored["sections"] if stored.get("environment") == setting else {}
    return {name: [Row(**row) for row in rows] for name, rows in sections.items()}


def write(folder, setting, sections, captions):
    folder.mkdir(parents=True, exist_ok=True)
    as_dicts = {name: [row._asdict() for row in rows] for name, rows in sections.items()}
    stored = json.dumps({"environment": setting, "sections": as_dicts}, indent=1)
    (folder / "results.json").write_text(stored, encoding="utf-8")
    parts = ["# Benchmarks", ", ".join(f"{key} {value}" for key, value in setting.items())]
    for name, rows in sections.items():
        parts += [f"## {name}", captions[name], table(rows)]
    (folder / "results.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    plot(sections).savefig(folder / "results.png")


def by_problem(rows):
    return {problem: list(group) for problem, group in itertools.groupby(rows, lambda row: row.problem)}


def table(rows):
    """A ratio is a row's warm time over that of the problem's first row."""
    lines = [["Problem", "Contender", "Warm", "Ratio", "Compile or first fit", "Memory", "Error", "Notes"], ["---"] * 8]
    for problem, group in by_problem(rows).items():
        for row in group:
            warm = f"{format_seconds(row.warm)} ± {row.spread / row.warm / 2:.0%}"
            opening = (
                [problem, row.contender, warm, ""]
                if row is group[0]
                else ["", row.contender, warm, f"{row.warm / group[0].warm:.2f}"]
            )
            error = "-" if row.error is None else f"{row.error:.0e}" + " (too large)" * (not row.accurate)
            lines.append([*opening, format_seconds(row.first), format_bytes(row.memory), error, row.settings])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def plot(sections):
    """Each contender's ratio on each problem, with a panel for each section."""
    problems = {name: by_problem(rows) for name, rows in sections.items()}
    heights = [len(groups) + 1 for groups in problems.values()]
    figure = Figure(figsize=(8, 0.8 + 0.17 * sum(heights) + 0.7 * len(heights)), layout="constrained")
    axes = figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    marks = {}
    for ax, (name, groups) in zip(axes, problems.items()):
        for y, (baseline, *others) in enumerate(groups.values()):
            for row in others:
                style = {"color": COLOURS.get(row.contender, "C3"), "fillstyle": "full" if row.accurate else "none"}
                (mark,) = ax.plot(row.warm / baseline.warm, y, "o", **style)
                if row.contender in COLOURS:
                    marks.setdefault(row.contender, mark)
        ax.axvline(1, color="0.3", linewidth=0.8)
        ax.set_yticks(range(len(groups)), list(groups), fontsize="small")
        ax.set(xscale="log", ylim=(len(groups) - 0.3, -0.7))
        if next(iter(groups.values()))[0].contender == OURS:
            ax.set_title(f"{name}: the peer's time over ours; right of 1, we are faster", loc="left", fontsize="medium")
            ax.update_datalim([(0.3, 0), (15, 0)])  # so that the panels look alike
            ax.autoscale_view(scaley=False)
        else:
            ax.set_title(f"{name}: the time at ten times the rows, as a multiple", loc="left", fontsize="medium")
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.tick_params(which="minor", labelbottom=False)
        ax.grid(color="0.92")
    if marks:
        figure.legend(marks.values(), marks, loc="outside upper center", ncols=4, fontsize="small")
    return figure
