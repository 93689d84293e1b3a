"""The hooks of a run with `--derivjax`."""

from __future__ import annotations  # pytest 7 lacks some of the names in them

import contextlib
import gc
import pathlib
import sys
import tempfile
import warnings
from collections.abc import Iterator
from typing import Any

import pytest

from derivjax.recording.recorder import Recorder
from derivjax.recording.rules import Rule
from derivjax.recording.verdicts import RuleVerdict
from derivjax.sweep import rows, scopes, terminal
from derivjax.sweep.rows import Row

_FAILING_IF_STRICT = ("fail", "local", "inconclusive", "not run")
_FINISHED = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)


class SweepPlugin:
    """It records from before the first `conftest.py` is imported, which may compile functions that the tests call."""

    def __init__(self, config: pytest.Config, packages: list[str]) -> None:
        self._config, self._packages, self._stack = config, packages, contextlib.ExitStack()
        self._skip: list[str] = []
        self._worker: dict[str, Any] | None = None
        self._is_interrupted = False
        self._workers_folder: pathlib.Path | None = None
        self._report: pathlib.Path | None = None
        scope = scopes.in_packages(self._packages) if self._packages else scopes.under_folder(config.rootpath)
        self._recorder = Recorder(scope)
        self._stack.enter_context(self._recorder.recording())
        config.add_cleanup(self._stack.close)

    def pytest_configure(self, config: pytest.Config) -> None:
        skip: Any = config.getini("derivjax_skip")
        self._skip, self._worker = skip, getattr(config, "workerinput", None)
        self._report = self._empty_report()

    def _empty_report(self) -> pathlib.Path | None:
        """Written at once, so that a bad path is refused before the tests, and no old verdict outlives a crash."""
        given = self._worker["derivjax_report"] if self._worker else self._config.option.derivjax_report
        if given is None:
            return None
        path = self._config.invocation_params.dir / pathlib.Path(given).expanduser()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            rows.write(path, [])
        except OSError as error:
            raise pytest.UsageError(f"--derivjax-report cannot be written: {error}") from None
        return path

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        if self._workers_folder is None:
            folder = tempfile.TemporaryDirectory(prefix="derivjax-")
            self._config.add_cleanup(folder.cleanup)
            self._workers_folder = pathlib.Path(folder.name)
        node.workerinput["derivjax_report"] = str(self._workers_folder / f"{node.gateway.id}.json")

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._recorder.test = nodeid

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Iterator[None]:
        """The tests' own summary comes first. But a worker must be done before it says that it is."""
        self._stack.close()
        is_wanted = session.exitstatus in _FINISHED and not self._config.getoption("collectonly")
        if is_wanted and self._worker:
            self._check_own_rules()
        yield
        if is_wanted and not self._worker:
            self._conclude(session)

    def _row(self, rule: Rule, verdict: RuleVerdict, test: str = "", summary: str = "", report: str = "") -> Row:
        path, root = pathlib.Path(rule.definition.file).resolve(), self._config.rootpath.resolve()
        file = path.relative_to(root).as_posix() if path.is_relative_to(root) else str(path)
        return Row(rule.name, file, rule.definition.line, verdict, test or None, summary, report)

    def _unfinished(self, rule: Rule, why: str) -> Row:
        return self._row(rule, "inconclusive", self._recorder.samples[rule].first_test, why, why)

    def _check_own_rules(self) -> list[Row]:
        """At each step, the report says what it should if the process ends then."""
        gc.collect()  # so that no rule which a test has made and dropped is listed by chance
        recorder = self._recorder
        found = {rule: self._row(rule, "not run") for rule in recorder.rules_not_run()}
        found |= {rule: self._unfinished(rule, rows.ENDED_BEFORE) for rule in recorder.samples}
        found |= {rule: self._row(rule, "skipped") for rule in found if rule.name in self._skip}

        def save() -> None:
            if self._report:
                rows.write(self._report, found.values())

        def begin(rule: Rule) -> None:
            found[rule] = self._unfinished(rule, rows.ENDED_DURING)
            save()

        save()
        wanted = [rule for rule in recorder.samples if rule.name not in self._skip]
        if not wanted:
            return list(found.values())
        try:
            with warnings.catch_warnings(action="ignore"):  # the project may have made them errors
                from derivjax.sweep.checks import check_each

                for rule, checked, seconds in check_each(recorder, wanted, begin, is_silent=self._worker is not None):
                    report = "" if checked.report is None else checked.report.text(checked.verdict)
                    row = self._row(rule, checked.verdict, checked.test, checked.summary, report)
                    found[rule] = row._replace(seconds=round(seconds, 2))
                    save()
        except KeyboardInterrupt:
            self._is_interrupted = True
        return list(found.values())

    def _conclude(self, session: pytest.Session) -> None:
        found = self._check_own_rules()
        for path in sorted(self._workers_folder.iterdir()) if self._workers_folder else ():
            found += rows.read(path)
        found = rows.merged(found)
        if self._report:
            rows.write(self._report, found)
        failing = _FAILING_IF_STRICT if self._config.getoption("derivjax_strict") else ("fail",)
        reporter = self._config.pluginmanager.get_plugin("terminalreporter")
        if reporter:
            is_verbose = self._config.option.verbose > 0
            terminal.write_reports(reporter, found, _FAILING_IF_STRICT if is_verbose else failing)
            terminal.write_table(reporter, found, failing, self._notes(found))
        has_failed = any(row.verdict in failing or row.summary == rows.ENDED_DURING for row in found)
        if self._is_interrupted:
            session.exitstatus = pytest.ExitCode.INTERRUPTED
        elif has_failed and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _notes(self, found: list[Row]) -> list[str]:
        names = {row.name for row in found}
        notes = [f"derivjax_skip names {name}, but there is no such rule." for name in self._skip if name not in names]
        if self._config.getoption("derivjax_strict"):
            unsettled = [row.name for row in found if row.verdict in _FAILING_IF_STRICT and row.verdict != "fail"]
            if unsettled:
                advice = "Give each a test whose calls pass, or name it in derivjax_skip."
                notes.append(f"--derivjax-strict fails the run for {', '.join(unsettled)}. {advice}")
        if not self._workers_folder:  # only the workers import the tests
            missing = [name for name in self._packages if name not in sys.modules]
            notes += [f"--derivjax-package names {name}, which no test has imported." for name in missing]
        if not (found or self._packages):
            notes.append(
                f"None lies under {self._config.rootpath}. For an installed package, give --derivjax-package=NAME."
            )
        return notes
