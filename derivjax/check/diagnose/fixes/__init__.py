"""Finds the one edit of the hand derivative's source that mends it.

`source` finds the functions that a call runs, and `trials` runs them with one value replaced. `edits` lists the
replacements that undo people's slips, `numbers` writes a factor in the code's own names, and `rewriting` turns an edit
into text. `search` puts them together.
"""
