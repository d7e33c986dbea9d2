"""One class for each output of a loader: what it needs, declares, writes and unpads."""
