"""Private: tuned versions of a few array operations, each beside its plain definition."""
