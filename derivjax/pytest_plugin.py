"""pytest's options. pytest loads this on every run, so it imports neither JAX nor PyTorch."""

from __future__ import annotations  # pytest 7 lacks some of the names in them

import argparse
import secrets
from typing import Any

import pytest

from derivjax import seeds


def _seed(text: str) -> int:
    if text == "random":
        return secrets.randbelow(2**31)
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number of 0 or more, or 'random', not {text!r}")
    return int(text)


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("derivjax").addoption
    add(
        "--derivjax",
        action="store_true",
        help="check each hand-written derivative under the root folder that the tests run",
    )
    add(
        "--derivjax-package",
        action="append",
        dest="derivjax_packages",
        metavar="NAME",
        help="check those of this package instead; may be repeated",
    )
    add("--derivjax-report", metavar="FILE", help="write each rule's verdict and report to this JSON file")
    add("--derivjax-strict", action="store_true", help="also fail on a rule that is local, inconclusive or not run")
    add("--derivjax-seed", type=_seed, metavar="N|random", help="seed every derivjax check that is given no seed")
    parser.addini("derivjax_skip", "names of rules that --derivjax leaves out", type="args")


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    given = early_config.known_args_namespace
    if given.derivjax or given.derivjax_packages or given.derivjax_report or given.derivjax_strict:
        from derivjax.sweep.plugin import SweepPlugin

        early_config.pluginmanager.register(SweepPlugin(early_config, given.derivjax_packages or []), "derivjax-sweep")


def pytest_configure(config: pytest.Config) -> None:
    # Each pytest-xdist worker parses the command line anew; all must use the seed that the controller prints.
    seed = getattr(config, "workerinput", {}).get("derivjax_seed", config.getoption("derivjax_seed"))
    if seed is not None:
        previous, seeds.default = seeds.default, seed
        config.add_cleanup(lambda: setattr(seeds, "default", previous))


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: pytest.Item) -> None:
    vars(node)["workerinput"]["derivjax_seed"] = node.config.getoption("derivjax_seed")


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if config.getoption("derivjax_seed") is not None:
        terminalreporter.write_line(f"derivjax: replay with --derivjax-seed={seeds.default}")
