"""Which rules a run of pytest checks."""

import os
import pathlib
from collections.abc import Sequence

from derivjax.recording.rules import Code, Scope, is_outside_frameworks, lies_in_installed_packages


def under_folder(root: pathlib.Path) -> Scope:
    """Outside any virtual environment that lies there too."""
    root = root.resolve()

    def has(code: Code) -> bool:
        path = pathlib.Path(code.file).resolve()
        if not (os.path.isfile(path) and path.is_relative_to(root) and is_outside_frameworks(code)):
            return False
        return not lies_in_installed_packages(path.relative_to(root))

    return has


def in_packages(names: Sequence[str]) -> Scope:
    prefixes = tuple(f"{name}." for name in names)
    return lambda code: f"{code.module}.".startswith(prefixes)
