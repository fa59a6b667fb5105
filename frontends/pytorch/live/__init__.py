"""Works on real torch objects: tensors, modules, fx graphs and the user's code."""
