"""Finds the one edit of the hand derivative's source that mends it. `search` is the entry point.

- Running the user's code with one value replaced: `source`, `sites`, `trials` and `watched`. `undoing` puts the user's
  objects back after each trial.
- What to try: `editable` and `scopes` choose the sites. `catalogue`, `small_edits` and `slopes` list the `edits`, which
  `writer` and `numbers` spell in the code's own names.
- What to print: `screening` compares an edit with the `target`, `rewriting` turns it into text, and `confirmation`
  checks that afresh, at the other values that `settings` chooses with `usage`, `switches` and `other_data`.
"""
