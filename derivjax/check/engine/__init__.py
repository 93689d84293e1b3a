"""Gathers evidence on a claim, and decides the verdict. It does not explain one.

`run` goes through the stages in `plan`. Each stage tests a property, such as `MatchesReference`, on some cases, and each
outcome goes into the `Evidence`. `decide` turns that into a verdict without calling anything.
"""
