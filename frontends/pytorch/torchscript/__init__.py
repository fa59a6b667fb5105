"""TorchScript, traced or scripted. Its code is run on our values: what is known is computed, and the rest lowered."""
