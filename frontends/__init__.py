"""One package for each source framework. `converter` finds them through entry points.

This folder is installed as `converter_frontends`, so its modules import each other by relative names.
"""
