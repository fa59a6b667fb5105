"""Operator formulas that frontends, opsets, passes and targets share."""
