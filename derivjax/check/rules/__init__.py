"""Finds the hand-written rules inside a function, and checks each on its own. `jax` and `torch` know how to find them,
and `loop` does the rest for both."""
