"""Finds the one edit of the hand derivative's source that mends it.

`source` finds the functions that a call runs, and `trials` runs them with one value replaced. `edits` lists the
replacements that undo people's slips, `numbers` writes a factor in the code's own names, and `rewriting` turns an edit
into text. `undoing` puts the user's objects back after each trial, `scopes` keeps edits out of the forward pass, and
`settings` chooses the other settings at which an edit must hold, by `usage`, `switches` and `other_data`.
 `search` puts them together, and
`confirmation` has the last word.
"""
