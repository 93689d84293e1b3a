"""What a framework must tell about an operation that it can differentiate."""

import abc
import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from derivjax.check.frontends.attributes import Attribute
from derivjax.check.reasons import Reason

Source = tuple[str, int]
Arrays = Sequence[Any]


class Applied(NamedTuple):
    """An operation at one call, as a function from all of the call's arrays to a list of floating outputs."""

    f: Callable[[Arrays], list[Any]]
    arrays: Arrays
    names: Sequence[str]
    varied: Sequence[int]  # which arrays are differentiated
    given: int = 0  # how many of the first arrays the caller gives; the rest are a module's parameters

    @property
    def primals(self) -> list[Any]:
        return [self.arrays[i] for i in self.varied]

    def at(self, primals: Arrays) -> "Applied":
        given = dict(zip(self.varied, primals))
        return self._replace(arrays=[given.get(i, a) for i, a in enumerate(self.arrays)])

    def of(self, primals: Arrays) -> list[Any]:
        __tracebackhide__ = True
        return self.f(self.at(primals).arrays)


class Output(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any
    is_differentiable: bool = True
    eps: float = 0.0  # of the narrowest type on the way to it, where no jaxpr will tell
    is_costly: bool = False  # whether each real call traces or compiles a loop or a kernel anew


class Survey(NamedTuple):
    """What one forward and backward pass are made of."""

    steps: int = 0  # equations to trace
    entries: int = 0  # in all results together
    eps: float = 0.0  # of the narrowest type in the forward pass
    has_forward_mode: bool = False  # whether the user wrote one
    rules: Sequence[str] | None = None  # the names of the hand-written ones that run; None if they cannot be seen
    sources: Mapping[str, Source] = {}  # where each array's gradient was last written; under "", the backward pass
    has_kernel: bool = False  # whether a jaxpr shows one, in either pass
    may_multiply: bool = True  # matrices, in either pass; it is known only on an accelerator


class Context(NamedTuple):
    """What one call of an operation is given beside its arguments."""

    parameters: Mapping[str, Any]
    attributes: Mapping[str, Any]  # other values for some of its modules'
    seed: int  # of the global generators


class Experiment(NamedTuple):
    """A way to get the same gradients that must not change them. `run` gives them by the index of their arrays, and
    under None any outputs: as they were found, and as they are when it is done plainly."""

    kind: Literal["layout", "side_effect", "size"]
    when: str
    run: Callable[[], tuple[Mapping[int | None, Any], Mapping[int | None, Any]]]
    keeps_point: bool = True  # False if it gives an input other values, which may lie outside a domain


class Refused(Exception):
    """The forward pass does not take this call."""


class Overwritten(Exception):
    """A pass wrote to memory that is not its own: what it did, to which array, and on which line."""


@contextlib.contextmanager
def refusing() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise Refused from error


class Operation(abc.ABC):
    name: str
    declaration: Any  # the function whose signature is the operation's
    skipped = 0  # how many of its first parameters the caller does not give, such as `ctx`
    parameters: dict[str, Any]  # of the modules that it uses, by name
    attributes: Mapping[str, Attribute] = {}  # of the same
    unreached: Sequence[str] = ()  # the other arrays that it takes from outside, and that may need a gradient
    unreached_settings: Sequence[str] = ()  # the attributes of other modules, which cannot be varied
    draws_with: Mapping[str, Any] | None = None  # other attributes, if any, with which it draws from a global generator
    # Whether other code gives the values when a gradient is asked for. The first experiment then compares the two.
    has_two_forward_passes = False
    is_interpreted = False  # whether its passes may run from their jaxprs

    @property
    def signature(self) -> inspect.Signature:
        try:
            return inspect.Signature(list(inspect.signature(self.declaration).parameters.values())[self.skipped :])
        except (TypeError, ValueError):
            return inspect.Signature()

    @abc.abstractmethod
    def can_differentiate(self, leaf: Any) -> bool:
        """Whether its framework can, by a floating array or number of this class."""

    @abc.abstractmethod
    def explore(self, applied: Applied) -> None:
        """Learns from one forward pass what the operation uses beside its arguments. Raises what that raises."""

    @abc.abstractmethod
    def call(self, context: Context, args: Any, kwargs: Any, reference: Any = None) -> list[Any]:
        """The floating outputs of the operation, or of a `reference` for it."""

    @abc.abstractmethod
    def masked(self, output: Any, mask: Any) -> Any:
        """With zeros wherever this NumPy array is true."""

    @abc.abstractmethod
    def outputs(self, applied: Applied) -> list[Output]: ...

    @abc.abstractmethod
    def pullback(self, applied: Applied, cotangents: Arrays, *, again: bool = False) -> list[Any]:
        """The framework's backward pass. With `again`, its results can be differentiated."""

    @abc.abstractmethod
    def pushforward(self, applied: Applied, tangents: Arrays) -> list[Any]: ...

    @abc.abstractmethod
    def rounded_pullback(self, applied: Applied, cotangents: Arrays, *, plain: bool) -> list[Any]:
        """A pullback that rounds as the arrays' own types do. A `plain` one ignores the user's rules."""

    @abc.abstractmethod
    def survey(self, applied: Applied, cotangents: Arrays) -> Survey: ...

    @abc.abstractmethod
    def experiments(self, applied: Applied, cotangents: Arrays, other: Applied) -> Iterator[Experiment]:
        """`other` is the same call at another point."""

    def silent_misuses(self, applied: Applied) -> list[Reason]:
        """What is wrong with a call that the forward pass takes all the same."""
        return []
