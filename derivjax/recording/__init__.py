"""Finds the hand-written rules that a program runs, and keeps copies of their operands.

`recorder` owns the hooks of `torch` and `jax`, and gives each rule a `sample` of its `calls`. Nothing here imports a
framework before the program does, and only `Recording.check` imports the checker.
"""

from derivjax.recording.record import Recording, record

__all__ = ["Recording", "record"]
