"""Installs the hooks of each framework once it has been imported, and holds what they record."""

import contextlib
import contextvars
import importlib
import math
import sys
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Protocol

from derivjax.recording.calls import NoExample
from derivjax.recording.rules import Rule, Scope, is_outside_frameworks
from derivjax.recording.sample import MEGABYTE, Likeness, Sample, VariedSample, function_of

_MOST_BYTES = 208 * MEGABYTE  # which leaves room under 256 MB for the call that is being copied
_FRAMEWORKS = ("torch", "jax")

_only_listener: contextvars.ContextVar["Recorder | None"] = contextvars.ContextVar("only_listener")


class Hooks(Protocol):
    """What `derivjax.recording.<framework>.hooks` defines."""

    def install(self, stack: contextlib.ExitStack, *, seeks_old_traces: bool) -> None: ...

    def defined_rules(self) -> Iterator[Rule]:
        """Those in the recorder's scope that exist now, whether or not they have run."""
        ...

    @property
    def nbytes(self) -> int:
        """What the hooks hold beside the samples."""
        ...


@contextlib.contextmanager
def listening(recorder: "Recorder | None") -> Iterator[None]:
    """Hides the calls of this context from every other recorder. A check's own calls are no evidence of anything."""
    token = _only_listener.set(recorder)
    try:
        yield
    finally:
        _only_listener.reset(token)


class Recorder:
    """It keeps a few calls of each rule in its scope, in bounded memory, unless it `keeps_all`."""

    def __init__(self, scope: Scope = is_outside_frameworks, *, keeps_all: bool = False) -> None:
        self.scope, self.keeps_all = scope, keeps_all
        self.samples: dict[Rule, Sample] = {}
        self.hooks: dict[str, Any] = {}  # by framework
        self.test = ""  # the one that is running
        self._listener_elsewhere: Recorder | None = None
        self._sample_by_function: weakref.WeakKeyDictionary[Any, Sample | None] = weakref.WeakKeyDictionary()
        self._stack: contextlib.ExitStack | None = None

    @contextlib.contextmanager
    def recording(self, *, is_private: bool = False, seeks_old_traces: bool = False) -> Iterator[None]:
        """On all threads; or if it `is_private`, only in this context, whose calls no other recorder then sees.
        If it `seeks_old_traces`, the program may run functions that JAX has traced before."""
        self._listener_elsewhere = None if is_private else self
        with contextlib.ExitStack() as self._stack:
            self._stack.callback(setattr, self, "_stack", None)
            if is_private:
                self._stack.enter_context(listening(self))
            for framework in _FRAMEWORKS:
                if framework in sys.modules:
                    # A check of JAX's rules has no need of a PyTorch that is refused.
                    with contextlib.suppress(ImportError) if is_private else contextlib.nullcontext():
                        self._install(framework, seeks_old_traces=seeks_old_traces)
                elif not is_private:
                    import wrapt  # here, since every check imports this module

                    wrapt.register_post_import_hook(_after_import(weakref.ref(self)), framework)
            yield

    def _install(self, framework: str, *, seeks_old_traces: bool) -> None:
        if self._stack is None:
            return
        if framework not in self.hooks:
            self.hooks[framework] = importlib.import_module(f"derivjax.recording.{framework}.hooks").Hooks(self)
        hooks: Hooks = self.hooks[framework]
        hooks.install(self._stack, seeks_old_traces=seeks_old_traces)

    @property
    def is_recording(self) -> bool:
        return self._stack is not None

    def is_listening(self) -> bool:
        return _only_listener.get(self._listener_elsewhere) is self

    def sample_of(self, function: Any, rule_of: Callable[[Any, Scope], Rule | None]) -> Sample | None:
        """That of the function's rule, which has now run; or None if this call is not to be recorded."""
        if not self.is_listening():
            return None
        try:
            return self._sample_by_function[function]
        except KeyError:
            rule = _rule_or_none(rule_of, function, self.scope)
        except TypeError:  # it cannot be hashed
            return None
        if rule is not None and rule not in self.samples:
            self.samples[rule] = Sample() if self.keeps_all else VariedSample()
            self.samples[rule].first_test = self.test
        sample = self._sample_by_function[function] = rule and self.samples[rule]
        return sample

    def likeness(self, function: Any, kind: Hashable, shapes: Hashable, nbytes: int) -> Likeness:
        return Likeness(kind, (function_of(self.test), id(function)), shapes, self.test, nbytes)

    @property
    def free(self) -> float:
        """The bytes that may still be held."""
        if self.keeps_all:
            return math.inf
        in_samples = sum(call.nbytes for sample in list(self.samples.values()) for call in sample.calls)
        return _MOST_BYTES - in_samples - sum(hooks.nbytes for hooks in self.hooks.values())

    def require_room_to_hold(self, nbytes: int) -> None:
        """For objects that cannot be cropped."""
        if nbytes > self.free / 3:
            raise NoExample(f"its calls would keep {nbytes // MEGABYTE:,} MB of other arrays alive")

    def rules_not_run(self) -> list[Rule]:
        defined = (rule for hooks in self.hooks.values() for rule in hooks.defined_rules())
        return [rule for rule in dict.fromkeys(defined) if rule not in self.samples]


def _rule_or_none(rule_of: Callable[[Any, Scope], Rule | None], function: Any, scope: Scope) -> Rule | None:
    """The program goes on even if its function cannot be inspected."""
    with contextlib.suppress(Exception):
        return rule_of(function, scope)
    return None


def _after_import(reference: "weakref.ref[Recorder]") -> Callable[[Any], None]:
    """wrapt never drops a hook for a module that is not imported, so the hook must not keep the recorder alive."""

    def install(module: Any) -> None:
        recorder = reference()
        if recorder is not None:
            recorder._install(module.__name__, seeks_old_traces=False)

    return install


@contextlib.contextmanager
def harmless(sample: Sample) -> Iterator[None]:
    """The program goes on whatever recording raises. The cause is reported if the rule is left without an example."""
    try:
        yield
    except NoExample as why:
        sample.why_no_example = str(why)
    except Exception as error:
        sample.why_no_example = f"copying its operands raised {type(error).__name__}: {error}"
