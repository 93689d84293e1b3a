"""Refuse a job that cannot fit in memory, before it starts."""

import math
import os
from contextlib import suppress
from pathlib import Path

import jax

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")  # cgroup 2 and 1
_SURELY_FITS = 2**24  # bytes: less than JAX itself takes. Asking the system would slow a small fit


def require_memory(size: int, job: str, remedy: str) -> None:
    """Raise if `job` needs more bytes than there are."""
    if size < _SURELY_FITS:
        return
    limit = memory_limit()
    if size > limit:
        raise MemoryLimitError(
            f"{job} needs about {size / 1e9:,.1f} GB of memory, but there are only {limit / 1e9:,.1f} GB. {remedy}"
        )


class MemoryLimitError(MemoryError, ValueError):
    """The input is too large for this machine."""


def memory_limit() -> float:
    """The bytes of the machine, its container or the default device, whichever has fewest and says so."""
    limits = [(jax.device_put(0).device.memory_stats() or {}).get("bytes_limit", math.inf)]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # no such file, or "max"
            limits.append(int(Path(path).read_text()))
    return min(limits)
