"""Runs a module to record its graph."""
