"""Gathers evidence on a claim, and decides the verdict. It does not explain one.

`run` goes through the `stages`. Each tests some of the `properties` on some cases, and each outcome goes into the
`Evidence`. `decide` turns that into a verdict without calling anything.
"""
