"""Names the mistake in a claim that has failed.

`diagnosis` tries the hypotheses of three sources in turn: `array_patterns` needs only values, `terms` searches the
jaxpr of f, and `descriptions` says where the claim is wrong if no repair is found. `failures` confirms a hypothesis.
"""
