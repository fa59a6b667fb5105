"""The steps of `convert`, `inspect` and `verify`, in order."""
