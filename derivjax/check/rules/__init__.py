"""Checks the hand-written rules that `derivjax.recording` has found, each on its own.

`replay` gives values to the calls that were made under `jit`. `loop` serves `check_rules`, where any difference fails.
`sweep` and `judge` serve a recording, where only a sure fault does.
"""
