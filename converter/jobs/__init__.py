"""`convert batch`: a manifest of models, a cache, executors and reports. Each model loads in a child process."""
