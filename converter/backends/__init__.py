"""Writes the IR out, and publishes the files safely."""
