"""Whole-process time and peak memory beside peers. `make bench ROWS=PATTERN` runs the rows that match."""
