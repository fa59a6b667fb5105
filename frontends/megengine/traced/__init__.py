"""Modules that `trace_module` recorded and `megengine.save` pickled."""
