"""What is checked: something that states its claims for any call, and counts the calls of the user's code."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from derivjax.check.frontends.jax import Mode
from derivjax.check.frontends.operation import Survey
from derivjax.check.problem.arguments import Arguments
from derivjax.check.problem.call import Call, Place
from derivjax.check.problem.problem import Claim, Problem
from derivjax.check.reasons import Reason


class CallCounter:
    """How often the user's function and derivative have run, for real or to be traced."""

    def __init__(self) -> None:
        self.count = 0

    def counting(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def counted(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            self.count += 1
            return function(*args, **kwargs)

        return functools.update_wrapper(counted, function, assigned=(), updated=())


class Subject(abc.ABC):
    name: str  # of the function whose derivative is claimed
    argnums: tuple[int, ...]
    counter: CallCounter

    @abc.abstractmethod
    def arguments(self, call: Call) -> Arguments: ...

    @abc.abstractmethod
    def claims(self, call: Call, domain: Any, mode: Mode) -> Iterator[Claim]:
        """They are checked in this order. This raises only if the function does not take the call."""

    def differentiates(self, place: Place) -> bool:
        """If a floating array is there."""
        return place.key in self.argnums

    def survey(self, call: Call, problem: Problem) -> Survey:
        """How much work a call is."""
        rows, columns = problem.kind.shape
        return Survey(entries=problem.space.size + rows * columns)

    def silent_misuses(self, call: Call) -> list[Reason]:
        return []


class Formula(Subject):
    """A function and a hand derivative of it. `state` gives the claims for some arguments, a domain and a mode."""

    def __init__(self, name: str, example: Arguments, state: Callable[[Arguments, Any, Mode], Iterable[Claim]]) -> None:
        self.name, self.argnums, self.counter = name, example.argnums, CallCounter()
        self._example, self._state = example, state

    def arguments(self, call: Call) -> Arguments:
        if call.args is self._example.args:  # a flat copy of them may be large
            return self._example
        return Arguments(call.args, call.kwargs, self.argnums[0] if self._example.single else self.argnums, call.names)

    def claims(self, call: Call, domain: Any, mode: Mode) -> Iterator[Claim]:
        __tracebackhide__ = True
        for claim in self._state(self.arguments(call), domain, mode):
            counting = self.counter.counting
            matrix = claim.matrix and counting(claim.matrix)
            yield dataclasses.replace(claim, f=counting(claim.f), hand=counting(claim.hand), matrix=matrix)


class FixedClaims(Subject):
    """Claims that are made for one call only. They have different functions, or run from jaxprs, so their calls are
    not counted: only the number of points limits them."""

    def __init__(self, claims: Sequence[Claim]) -> None:
        self._claims = claims
        self.name, self.argnums, self.counter = claims[0].f_name, claims[0].arguments.argnums, CallCounter()

    def arguments(self, call: Call) -> Arguments:
        return self._claims[0].arguments

    def claims(self, call: Call, domain: Any, mode: Mode) -> Iterator[Claim]:
        for claim in self._claims:
            yield dataclasses.replace(claim, domain=domain)
