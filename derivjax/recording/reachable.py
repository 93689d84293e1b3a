"""What a recorded call keeps alive beside its copies: whatever its function closes over, and its other arguments."""

import collections
import gc
import types
from collections.abc import Iterable, Iterator
from typing import Any

_MOST_OBJECTS = 5000
_ATOMS = (type(None), bool, int, float, str, type, types.ModuleType, types.CodeType, types.BuiltinFunctionType)


def reachable(roots: Iterable[Any], arrays: type | types.UnionType) -> Iterator[Any]:
    """The objects that the roots hold, nearest first. It enters no module, no class and none of the `arrays`."""
    queue, seen = collections.deque(roots), set()
    while queue and len(seen) < _MOST_OBJECTS:
        found = queue.popleft()
        if issubclass(type(found), _ATOMS) or id(found) in seen:
            continue
        seen.add(id(found))
        yield found
        if type(found) is types.FunctionType:
            queue.extend((*(found.__closure__ or ()), found.__defaults__, found.__kwdefaults__))
        elif not issubclass(type(found), arrays):
            queue.extend(gc.get_referents(found)[:_MOST_OBJECTS])
