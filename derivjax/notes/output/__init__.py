"""The results for other readers than a terminal: a marked-up page, and GitHub Actions."""
