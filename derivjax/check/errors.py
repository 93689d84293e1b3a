"""The errors that the parts of a check raise to each other."""


class InputError(ValueError):
    """There is nothing to check, whatever the float width."""


class MinusInfinity(InputError):
    """A function is not finite at the example, but only as the logarithm of a masked probability is not."""


class Unrepeatable(InputError):
    """A function gives two values for the same arguments. `change` is their largest difference, relative to the
    largest entry."""

    def __init__(self, message: str, change: float = 0.0) -> None:
        super().__init__(message)
        self.change = change


class TraceDiffers(Exception):
    """A function's trace does not give the value of a real call, so the function must be called for every value."""


class RaisesUnderX64(Exception):
    """The user's code raises while the check has x64 on. Only a run under the user's own setting can blame the code."""


class Mismatch(Exception):
    """An answer has the wrong structure or shape."""

    def __init__(self, path: str, problem: str, shape: tuple[int, ...] | None = None) -> None:
        super().__init__(path, problem)
        self.path, self.problem, self.shape = path, problem, shape


class NothingToDifferentiate(ValueError):
    """An operation's example has no array that can get a gradient."""


class DeviceLost(BaseException):
    """An accelerator takes no more work in this process. Not an `Exception`, so that no handler takes it for the
    refusal of one call."""

    def __init__(self, device: str, call: str, error: str) -> None:
        super().__init__(f"{device} was lost in the call with {call} ({error})")
        self.device, self.call, self.error = device, call, error
