"""The profiles that `--target` names, one in each file."""
