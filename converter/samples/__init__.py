"""Reads, checks and generates example inputs."""
