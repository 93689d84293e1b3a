"""A bound on the memory that a block of a test takes."""

import contextlib
import tracemalloc


@contextlib.contextmanager
def peak_below(limit):
    """Fails if what Python and NumPy allocate in the block ever reaches `limit` bytes."""
    tracemalloc.start()
    try:
        yield
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < limit, f"the peak was {peak:,} bytes, and must be below {limit:,.0f}"
