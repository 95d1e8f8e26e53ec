"""Numba loops that encode, count and look up. Importing any module but `status` loads Numba."""
