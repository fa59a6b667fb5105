"""The ATen graph as plain data. Nothing here imports torch."""
