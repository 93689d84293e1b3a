"""The state that the user's functions can reach, and how a check leaves it unharmed.

`reach` finds it, `snapshot` saves and restores it, and `guard` does so around a whole check and around each trace.
"""
