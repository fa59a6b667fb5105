"""One file for each kind of model: its inputs, parts and outputs."""
