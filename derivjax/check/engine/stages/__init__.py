"""The stages of a run. Each chooses cases, often by the outcomes so far, and hands them to the runner."""
