"""Models that are built from count tables."""
