"""Computation of bin edges from a bin specification and a column summary."""
