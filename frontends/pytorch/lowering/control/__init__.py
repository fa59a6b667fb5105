"""Builds If and Loop, for TorchScript and for traced Python alike."""
