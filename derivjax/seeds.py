"""The seed of a check that is given none. It stands apart from the checks so that pytest can set it without JAX."""

import numbers

default: int = 0


def resolve(seed: int | None) -> int:
    """`seed` itself, or the default: 0, unless pytest's `--derivjax-seed` chose another."""
    if seed is None:
        return default
    if isinstance(seed, bool) or not isinstance(seed, numbers.Integral) or seed < 0:
        raise ValueError(f"seed must be a whole number of 0 or more, not {seed!r}.")
    return int(seed)
