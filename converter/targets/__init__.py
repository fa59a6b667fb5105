"""One profile for each runtime: its kernels, workarounds and preferred forms."""
