"""One package for each source framework. `converter` finds them through entry points."""
