"""The most memory that this process has held, on Linux or macOS."""

import resource
import sys


def peak_memory():
    """In bytes."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
