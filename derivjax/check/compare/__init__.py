"""Compares a hand derivative with the references at one point.

`comparator` does that, with the error bar that `tolerance` lists term by term. `nonfinite` and `breakdown` tell a
mistake from the limits of floating point. `tables` measures single entries, which is needed only after a failure.
"""
