"""One recorded call of a rule."""

import abc
import contextlib
import dataclasses
from collections.abc import Hashable
from typing import Any, NamedTuple


class Example(NamedTuple):
    """A call as `check_op` takes it."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    marked: list[Any]  # the arrays among them that needed a gradient


@dataclasses.dataclass(eq=False)
class RecordedCall(abc.ABC):
    function: Any  # the Function, operator, custom_vjp or custom_jvp
    structure: Any  # of the pytree (args, kwargs)
    leaves: list[Any]  # whose arrays are copies
    marked: frozenset[int]  # the leaves that needed a gradient
    test: str = ""  # during which it was made
    kind: Hashable = None  # calls of one kind differ only in values and sizes
    nbytes: int = 0  # that it keeps alive
    is_guessed: bool = False  # whether its values only stand in for unknown ones
    is_cropped: bool = False
    is_aliased: bool = False  # whether another argument holds an operand too, and so does not hold its copy
    is_nested: bool = False  # whether it ran in another rule's forward pass, where PyTorch takes no gradient
    # Those that were seen, by the number of the floating output. One that was not copied is None.
    cotangents: dict[int, Any] = dataclasses.field(default_factory=dict)

    def values(self) -> list[Any]:
        """The leaves, with arrays or tensors for the copies."""
        return self.leaves

    def with_own_cotangents(self) -> Any:
        """The function's outputs contracted with the recorded cotangents, if those are known and generic; or None."""
        return None

    @abc.abstractmethod
    def restored(self) -> contextlib.AbstractContextManager[Example]:
        """The call, in a scope that has the framework's settings of the time."""


class NoExample(Exception):
    """Says why a call cannot be kept."""
