"""Infers each value's type and shape. Only proven sizes are stated."""
