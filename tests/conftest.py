import contextlib
import importlib
import os

from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

# torch loads triton, whose LLVM crashes a process that already holds TensorFlow's.
with contextlib.suppress(ImportError):
    importlib.import_module("triton")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")
