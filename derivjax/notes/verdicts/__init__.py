"""From a claim to its verdict: the readings to try, the points to try them at, and the mistake."""
