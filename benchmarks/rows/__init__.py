"""A module for each frontend, each with a list `ROWS`."""
