"""`convert batch`: a manifest of models, a cache, executors and reports. Only a job's own process loads a model."""
