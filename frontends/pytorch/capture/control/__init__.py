"""Records Python's own branches and loops, where they depend on a model's inputs."""
